package readiness

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/webhookready/webhookready/diagnosis"
)

// clientCAPeriod is how often a late client CA file is looked for.
const clientCAPeriod = 500 * time.Millisecond

// Start serves and proves until ctx ends. The manager calls it.
//
// It fails only where the stock server cannot listen. Missing files, missing
// permissions and an unreachable API server are waited for. A Server starts once.
func (s *Server) Start(ctx context.Context) error {
	if s.neverListens {
		return s.serving.Start(ctx)
	}
	s.mu.Lock()
	again, over := s.started, s.stopped
	s.started = true
	s.mu.Unlock()
	if over {
		return errors.New("a webhook server that has stopped cannot be started again: call NewServer for each manager")
	}
	if again {
		return errors.New("the webhook server was started twice: give it to the manager as ctrl.Options.WebhookServer, and do not add it as well")
	}

	p := newProver(s)
	// The server outlives ctx by the moment that releasing the Service takes,
	// since that write may have to pass one of its own webhooks.
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	proving, stopProving := context.WithCancel(ctx)
	var running sync.WaitGroup
	spawn(&running, func() { p.watchCertificate(serving) })
	spawn(&running, func() {
		defer stopServing()
		p.run(proving)
	})

	err := s.serve(serving, p)
	stopProving()
	running.Wait()

	stopped := &diagnosis.Finding{Reason: diagnosis.ListenerDown, Cause: "the webhook server has stopped", Fix: "see the log for why the manager stops"}
	if err != nil && !errors.As(err, &stopped) {
		stopped.Evidence = err.Error()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	s.setPlan(blockedPlan(stopped))
	return err
}

func spawn(group *sync.WaitGroup, run func()) {
	group.Add(1)
	go func() {
		defer group.Done()
		run()
	}()
}

func (s *Server) serve(ctx context.Context, p *prover) error {
	_ = wait.PollUntilContextCancel(ctx, clientCAPeriod, true, func(context.Context) (bool, error) {
		fault := s.clientCAFault()
		if p.notListening.Store(fault); fault != nil {
			p.beginWatching()
		}
		s.wake()
		return fault == nil, nil
	})
	if ctx.Err() != nil {
		return nil
	}
	err := s.serving.Start(ctx)
	if errors.Is(err, syscall.EADDRINUSE) {
		return &diagnosis.Finding{
			Reason:   diagnosis.PortTaken,
			Cause:    fmt.Sprintf("the webhook port %d is taken", s.webhook.Port),
			Evidence: err.Error(),
			Fix:      "choose another port, here and as the Service's targetPort; with hostNetwork it must be free on the node",
			Err:      err,
		}
	}
	return err
}

// clientCAFault finds what would make the stock server exit. The file is
// usually in the same Secret as the certificate, and as late.
func (s *Server) clientCAFault() *diagnosis.Finding {
	if s.webhook.ClientCAName == "" {
		return nil
	}
	path := filepath.Join(s.webhook.CertDir, s.webhook.ClientCAName)
	bundle, err := os.ReadFile(path)
	if err == nil && !x509.NewCertPool().AppendCertsFromPEM(bundle) {
		err = errors.New("it holds no PEM certificate")
	}
	if err == nil {
		return nil
	}
	return &diagnosis.Finding{
		Reason:   diagnosis.ClientCAMissing,
		Cause:    fmt.Sprintf("the client CA %s cannot be used", path),
		Evidence: err.Error(),
		Fix:      "provide the file, or unset webhook.Options.ClientCAName",
		Err:      err,
	}
}
