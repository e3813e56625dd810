package tunnel_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/httpstream"
	"k8s.io/apimachinery/pkg/util/httpstream/spdy"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"

	"github.com/webhookready/webhookready/internal/tunnel"
)

func TestTunnel(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "tunnel")
}

// kubelet speaks only SPDY. It echoes on port 7, and refuses every other port.
func kubelet(w http.ResponseWriter, r *http.Request) {
	if _, err := httpstream.Handshake(r, w, []string{portforward.PortForwardProtocolV1Name}); err != nil {
		return
	}
	conn := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replied <-chan struct{}) error {
		go func() {
			<-replied
			defer stream.Close()
			isData, listening := stream.Headers().Get(corev1.StreamType) == corev1.StreamTypeData, stream.Headers().Get(corev1.PortHeader) == "7"
			if isData && listening {
				_, _ = io.Copy(stream, stream)
			} else if !isData && !listening {
				_, _ = io.WriteString(stream, "connect: connection refused")
			}
		}()
		return nil
	})
	if conn != nil {
		<-conn.CloseChan()
		_ = conn.Close()
	}
}

var _ = Describe("A tunnel", func() {
	serve := func(handler http.HandlerFunc) *url.URL {
		before := goleak.IgnoreCurrent()
		server := httptest.NewServer(handler)
		DeferCleanup(func() {
			server.Close()
			Eventually(func() error {
				return goleak.Find(before, goleak.IgnoreAnyFunction("github.com/onsi/ginkgo/v2/internal.(*Suite).runNode"))
			}, 30*time.Second).Should(Succeed())
		})
		return &url.URL{Scheme: "http", Host: server.Listener.Addr().String()}
	}

	It("falls back to SPDY, gives the reason for a refusal, and goes on after it", func(ctx context.Context) {
		t, err := tunnel.Open(ctx, &rest.Config{}, serve(kubelet))
		Expect(err).NotTo(HaveOccurred())
		defer t.Close()

		refused, err := t.Dial(ctx, "tcp", "pod:9443")
		Expect(err).NotTo(HaveOccurred())
		defer refused.Close()
		Expect(refused.Read(make([]byte, 1))).Error().To(MatchError(ContainSubstring("connection refused")))

		echo, err := t.Dial(ctx, "tcp", "pod:7")
		Expect(err).NotTo(HaveOccurred())
		defer echo.Close()
		Expect(io.WriteString(echo, "hello")).To(Equal(5))
		Expect(io.ReadAll(io.LimitReader(echo, 5))).To(BeEquivalentTo("hello"))
	})

	It("goes through the config's dialer", func(ctx context.Context) {
		var dials atomic.Int32
		t, err := tunnel.Open(ctx, &rest.Config{Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			dials.Add(1)
			return new(net.Dialer).DialContext(ctx, network, address)
		}}, serve(kubelet))
		Expect(err).NotTo(HaveOccurred())
		t.Close()
		Expect(dials.Load()).To(BeEquivalentTo(1))
		Expect(t.Dial(ctx, "tcp", "pod:7")).Error().To(MatchError(tunnel.ErrBroken))
	})

	It("gives up with its context on a server that does not answer", func(ctx context.Context) {
		ctx, cancel := context.WithCancel(ctx)
		release := make(chan struct{})
		defer close(release)
		Expect(tunnel.Open(ctx, &rest.Config{}, serve(func(http.ResponseWriter, *http.Request) {
			cancel()
			<-release
		}))).Error().To(MatchError(context.Canceled))
	})
})
