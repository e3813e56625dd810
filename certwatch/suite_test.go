package certwatch

import (
	"context"
	"crypto/x509"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	"go.uber.org/goleak"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/testcert"
)

func TestCertwatch(t *testing.T) {
	RegisterFailHandler(Fail)
	// Less than slowPoll, so that a missed event fails a spec.
	SetDefaultEventuallyTimeout(slowPoll - time.Second)
	logf.SetLogger(logr.Discard())
	RunSpecs(t, "certwatch")
}

const (
	serviceName = "hook.operators.svc"
	day         = 24 * time.Hour
)

var (
	oldCA   = testcert.NewCA(testcert.Spec{Names: []string{"the CA"}})
	newCA   = testcert.NewCA(testcert.Spec{Names: []string{"the CA"}})
	oldPair = oldCA.IssueFor(serviceName)
	renewed = oldCA.IssueFor(serviceName)
	newPair = newCA.IssueFor(serviceName)
)

// forbidLeaks runs after the clean-up of whatever the spec starts later.
func forbidLeaks() {
	before := goleak.IgnoreCurrent()
	DeferCleanup(func() {
		Eventually(func() error {
			return goleak.Find(before, goleak.IgnoreAnyFunction("github.com/onsi/ginkgo/v2/internal.(*Suite).runNode"))
		}).Should(Succeed())
	})
}

// run returns a function that stops start, which the end of the spec does too.
func run(start func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer GinkgoRecover()
		defer close(done)
		Expect(start(ctx)).To(Succeed())
	}()
	stop = func() {
		cancel()
		Eventually(done).Should(BeClosed())
	}
	DeferCleanup(stop)
	return stop
}

func started(options Options) *Watcher {
	w := New(options)
	run(w.Start)
	return w
}

func valid(from, to time.Duration) testcert.Spec {
	return testcert.Spec{Names: []string{serviceName}, NotBefore: time.Now().Add(from), NotAfter: time.Now().Add(to)}
}

// trusting returns an entry for each bundle, named a, b and so on.
func trusting(bundles ...*testcert.Pair) (trusts []Trust) {
	for i, bundle := range bundles {
		trusts = append(trusts, Trust{Name: string(rune('a' + i)), ServerName: serviceName, CABundle: bundle.CertPEM})
	}
	return trusts
}

func serve(pairs ...*testcert.Pair) types.GomegaMatcher {
	serials := func(chain []*x509.Certificate) (numbers []string) {
		for _, certificate := range chain {
			numbers = append(numbers, certificate.SerialNumber.String())
		}
		return numbers
	}
	var want []*x509.Certificate
	for _, pair := range pairs {
		want = append(want, pair.Certificate)
	}
	return WithTransform(func(state State) []string { return serials(state.Chain) }, Equal(serials(want)))
}

func finding(reason diagnosis.Reason, phrases ...string) types.GomegaMatcher {
	matchers := []types.GomegaMatcher{Not(BeNil()), HaveField("Reason", reason), HaveField("Fix", Not(BeEmpty()))}
	for _, phrase := range phrases {
		matchers = append(matchers, MatchError(ContainSubstring(phrase)))
	}
	return And(matchers...)
}

func haveFault(reason diagnosis.Reason, phrases ...string) types.GomegaMatcher {
	return HaveField("Fault", finding(reason, phrases...))
}

func warn(reason diagnosis.Reason, phrases ...string) types.GomegaMatcher {
	return And(HaveField("Fault", BeNil()), HaveField("Warnings", ContainElement(finding(reason, phrases...))))
}

func beClean() types.GomegaMatcher { return WithTransform(State.findings, BeEmpty()) }
