package envtest_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"os"
	"runtime"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/webhookready/webhookready/envtest"
)

func service(ctx context.Context, operator *envtest.Operator) *corev1.Service {
	GinkgoHelper()
	live := &corev1.Service{}
	Expect(env.Client.Get(ctx, client.ObjectKey{Namespace: operator.Namespace, Name: "webhook"}, live)).To(Succeed())
	return live
}

func podObject(ctx context.Context, pod *envtest.Pod) *corev1.Pod {
	GinkgoHelper()
	live := &corev1.Pod{}
	Expect(env.Client.Get(ctx, pod.Name(), live)).To(Succeed())
	return live
}

// handshake shakes hands from inside the pod with the operator's server at host.
func (l *labeller) handshake(ctx context.Context, operator *envtest.Operator, host, port string) func() error {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(operator.Certificate.CAPEM)
	return func() error {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		conn, err := l.container.Load().Dial(ctx, "tcp", net.JoinHostPort(host, port))
		if err != nil {
			return err
		}
		defer conn.Close()
		return tls.Client(conn, &tls.Config{RootCAs: roots, ServerName: "webhook." + operator.Namespace + ".svc"}).HandshakeContext(ctx)
	}
}

func (l *labeller) viaService(ctx context.Context, operator *envtest.Operator) func() error {
	return l.handshake(ctx, operator, service(ctx, operator).Spec.ClusterIP, "443")
}

var _ = Describe("A Service", func() {
	It("stays in the configuration, and routes once a pod is Ready", func(ctx SpecContext) {
		operator := install(ctx)
		live := &admissionregistrationv1.MutatingWebhookConfiguration{}
		Expect(env.Client.Get(ctx, client.ObjectKey{Name: "labeller-" + operator.Namespace}, live)).To(Succeed())
		Expect(live.Webhooks[0].ClientConfig.Service.Namespace).To(Equal(operator.Namespace))
		Eventually(callError(ctx, operator)).Should(failWith(service(ctx, operator).Spec.ClusterIP + ":443: connect: connection refused"))

		pod := startLabeller(ctx, operator)
		Eventually(servedBy(ctx, operator)).Should(Equal(pod.Name().Name))
	})

	It("takes no new connection to an unready pod, unless it publishes those", func(ctx SpecContext) {
		operator := install(ctx)
		pod := startLabeller(ctx, operator)
		Eventually(servedBy(ctx, operator)).Should(Equal(pod.Name().Name))

		pod.unready.Store(true)
		Eventually(pod.viaService(ctx, operator)).Should(MatchError(syscall.ECONNREFUSED))
		Expect(servedBy(ctx, operator)()).To(Equal(pod.Name().Name), "the API server's pooled connection outlives the endpoint")

		publish := client.RawPatch(types.MergePatchType, []byte(`{"spec":{"publishNotReadyAddresses":true}}`))
		Expect(env.Client.Patch(ctx, service(ctx, operator), publish)).To(Succeed())
		Eventually(pod.viaService(ctx, operator)).Should(Succeed())
	})

	DescribeTable("forwards to its targetPort", func(ctx SpecContext, target intstr.IntOrString, reaches bool) {
		operator := install(ctx, func(m envtest.Manifests) { find[*corev1.Service](m).Spec.Ports[0].TargetPort = target })
		pod := startLabeller(ctx, operator)
		if reaches {
			Eventually(servedBy(ctx, operator)).Should(Equal(pod.Name().Name))
		} else {
			Consistently(callError(ctx, operator)).Should(failWith("connection refused"))
		}
	},
		Entry("by name", intstr.FromString("webhook-server"), true),
		Entry("with a wrong name", intstr.FromString("https"), false),
		Entry("with a wrong number", intstr.FromInt32(9444), false),
	)

	It("does not route to a pod that it does not select", func(ctx SpecContext) {
		operator := install(ctx)
		(&labeller{}).start(ctx, operator, envtest.PodOptions{Edit: func(pod *corev1.Pod) { pod.Labels["app"] = "other" }})
		Consistently(callError(ctx, operator)).Should(failWith("connection refused"))
	})

	It("does not reach a server that is bound to loopback", func(ctx SpecContext) {
		if runtime.GOOS != "linux" {
			Skip("only Linux has a second loopback address")
		}
		operator := install(ctx)
		(&labeller{host: "127.0.0.1"}).start(ctx, operator, envtest.PodOptions{})
		Consistently(callError(ctx, operator)).Should(failWith("connection refused"))
	})

	It("keeps copies of an operator apart", func(ctx SpecContext) {
		working, broken := install(ctx), install(ctx)
		pod := startLabeller(ctx, working)
		broken.APIServerPath.SetFault(envtest.NoRoute)
		Eventually(callError(ctx, broken)).Should(failWith("no route to host"))
		Eventually(servedBy(ctx, working)).Should(Equal(pod.Name().Name))
	})
})

var _ = Describe("A path", func() {
	It("lags on its own, and catches up when the lag is lifted", func(ctx SpecContext) {
		operator := install(ctx)
		operator.APIServerPath.SetLag(time.Hour)
		pod := startLabeller(ctx, operator)
		Eventually(pod.viaService(ctx, operator)).Should(Succeed())
		Consistently(callError(ctx, operator)).Should(failWith("connection refused"))

		operator.APIServerPath.SetLag(0)
		Expect(servedBy(ctx, operator)()).To(Equal(pod.Name().Name))
	})

	DescribeTable("from the API server breaks and mends alone", func(ctx SpecContext, fault envtest.Fault, text string) {
		operator := install(ctx)
		pod := startLabeller(ctx, operator)
		Eventually(callError(ctx, operator)).Should(Succeed())

		operator.APIServerPath.SetFault(fault)
		Expect(callError(ctx, operator)()).NotTo(Succeed(), "the pooled connection breaks too")
		Expect(callError(ctx, operator)()).To(MatchError(MatchRegexp(text)))
		Eventually(pod.viaService(ctx, operator)).Should(Succeed())

		operator.APIServerPath.SetFault(envtest.NoFault)
		Eventually(callError(ctx, operator)).Should(Succeed())
	},
		Entry("refusing", envtest.Refuse, "connection refused"),
		Entry("with no route", envtest.NoRoute, "no route to host"),
		Entry("dropping", envtest.BlackHole, "deadline exceeded|Timeout exceeded"),
	)

	DescribeTable("from pods breaks alone, and spares a pod's own IP", func(ctx SpecContext, fault envtest.Fault, want error) {
		operator := install(ctx)
		pod := startLabeller(ctx, operator)
		Eventually(pod.viaService(ctx, operator)).Should(Succeed())

		operator.PodPath.SetFault(fault)
		Expect(pod.viaService(ctx, operator)()).To(MatchError(want))
		Eventually(pod.handshake(ctx, operator, podObject(ctx, pod.Pod).Status.PodIP, "9443")).Should(Succeed())
		Eventually(callError(ctx, operator)).Should(Succeed())
	},
		Entry("refusing", envtest.Refuse, syscall.ECONNREFUSED),
		Entry("with no route", envtest.NoRoute, syscall.EHOSTUNREACH),
		Entry("dropping", envtest.BlackHole, os.ErrDeadlineExceeded),
	)

	It("without hairpin drops only a pod's calls to itself", func(ctx SpecContext) {
		operator := install(ctx)
		pod := startLabeller(ctx, operator)
		other := (&labeller{}).start(ctx, operator, envtest.PodOptions{Edit: func(pod *corev1.Pod) { pod.Labels = nil }})
		Eventually(pod.viaService(ctx, operator)).Should(Succeed())

		operator.SetHairpin(false)
		Expect(pod.viaService(ctx, operator)()).To(MatchError(os.ErrDeadlineExceeded))
		Eventually(other.viaService(ctx, operator)).Should(Succeed())
	})

	It("leads nowhere outside the environment", func(ctx SpecContext) {
		pod := startLabeller(ctx, install(ctx))
		outside := must(net.Listen("tcp", "127.0.0.1:0"))
		DeferCleanup(outside.Close)
		_, port, _ := net.SplitHostPort(outside.Addr().String())

		dial := pod.container.Load().Dial
		Expect(dial(ctx, "tcp", outside.Addr().String())).Error().To(MatchError(syscall.EHOSTUNREACH))
		Expect(dial(ctx, "tcp", "localhost:"+port)).Error().To(failWith("no DNS"))
	})
})

var _ = Describe("The certificate", func() {
	It("is replaced apart from the caBundle", func(ctx SpecContext) {
		operator := install(ctx)
		next := operator.NewCertificate()
		Expect(operator.SetCertificate(next)).To(Succeed())
		startLabeller(ctx, operator)
		Eventually(callError(ctx, operator)).Should(failWith("unknown authority"))

		Expect(operator.SetCABundle(ctx, next.CAPEM)).To(Succeed())
		Eventually(callError(ctx, operator)).Should(Succeed())
	})

	It("can be absent, on which a stock manager exits", func(ctx SpecContext) {
		operator := install(ctx)
		Expect(operator.SetCertificate(envtest.Certificate{})).To(Succeed())
		pod := must(operator.StartPod(ctx, (&labeller{}).main, envtest.PodOptions{}))
		Expect(pod.WaitReady(ctx)).To(failWith("tls.crt: no such file"))
		Expect(pod.Err()).To(MatchError(os.ErrNotExist))
	}, SpecTimeout(time.Minute))
})
