package faults_test

import (
	"context"
	"errors"
	"net/http"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/envtest"
	"github.com/webhookready/webhookready/readiness"
)

// startOther starts a Ready pod with the operator's labels and another program.
func (s *site) startOther(ctx context.Context, alter func()) *pod {
	GinkgoHelper()
	own := s.program
	defer func() { s.program = own }()
	s.program.stock = true
	alter()
	return s.startReady(ctx)
}

func (s *site) startForeigner(ctx context.Context) *pod {
	GinkgoHelper()
	return s.startOther(ctx, func() { s.ownCertificate(otherCA.IssueFor("other-webhook." + s.Namespace + ".svc")) })
}

// startDeaf starts a Ready pod with the operator's labels that does not listen on the webhook port.
func (s *site) startDeaf(ctx context.Context) *envtest.Pod {
	GinkgoHelper()
	deaf := must(s.StartPod(ctx, func(ctx context.Context, c envtest.Container) error {
		mgr, err := manager.New(c.Config, c.Manager)
		if err != nil {
			return err
		}
		return errors.Join(mgr.AddReadyzCheck("ping", healthz.Ping), mgr.Start(ctx))
	}, envtest.PodOptions{}))
	Eventually(deaf).WithContext(ctx).Should(envtest.BeReady())
	return deaf
}

func (s *site) grant(ctx context.Context, group, resource string) {
	GinkgoHelper()
	edit(ctx, s.role, func(role *rbacv1.Role) {
		role.Rules = append(role.Rules, rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: []string{"*"}})
	})
}

var _ = Describe("Another operator's pod behind the Service", func() {
	foreign := func(other *pod) report {
		return says(diagnosis.StageService, diagnosis.ForeignEndpoint, other.Name().Name, "other-webhook", "narrow the Service's selector")
	}

	It("is named, and does not delay", func(ctx context.Context) {
		s := install(ctx, shape{})
		other := s.startForeigner(ctx)
		p := s.startReady(ctx)
		p.expectReport(ctx, readiness.OutcomeWarning, foreign(other))
		Expect(other.Delete(ctx)).To(Succeed())
		p.expectRecovery(ctx)
	})

	It("is named when it comes after Ready", func(ctx context.Context) {
		s := install(ctx, shape{})
		p := s.startReady(ctx)
		other := s.startForeigner(ctx)
		p.expectReport(ctx, readiness.OutcomeWarning, foreign(other))
		p.expectStaysReady(ctx)
	})

	It("is named when it is Ready but nothing listens on its port", func(ctx context.Context) {
		s := install(ctx, shape{})
		p := s.startReady(ctx)
		p.expectRecovery(ctx)
		deaf := s.startDeaf(ctx)
		Eventually(ctx, p.findings).Should(p.haveLine("service Warning ", []string{deaf.Name().Name, "connection refused", "selector"}))
		p.expectStaysReady(ctx)
		Expect(deaf.Delete(ctx)).To(Succeed())
		p.expectRecovery(ctx)
	})
})

var _ = DescribeTable("A blocked replica does not hold back a good one that starts beside it", func(ctx context.Context, breakIt func(*site), r report) {
	s := install(ctx, shape{})
	good := s.program
	breakIt(s)
	blocked := s.start(ctx, patient)
	blocked.expectFinding(ctx, readiness.OutcomeBlocked, r)
	s.program = good
	limits := patient
	limits.PeerWait = someProbes
	s.start(ctx, limits).expectRecovery(ctx)
	Expect(blocked.Pod).NotTo(envtest.BeReady())
},
	Entry("when it made a CA of its own", func(s *site) { s.ownCertificate(otherCA.IssueFor(s.serverName())) },
		says(diagnosis.StageTrust, diagnosis.UnknownAuthority)),
	Entry("when it has no certificate", func(s *site) {
		s.program.configure = func(c *envtest.Container, _ *readiness.Options) { c.Webhook.CertDir += "/absent" }
	}, says(diagnosis.StageCertificate, diagnosis.CertificateMissing)),
)

var _ = Describe("The pod that is being replaced", func() {
	DescribeTable("is named, and does not hold the new one back", func(ctx context.Context, startOld func(context.Context, *site) *envtest.Pod, evidence diagnosis.Reason) {
		s := install(ctx, converting)
		old := startOld(ctx, s)
		p := s.startReady(ctx)
		p.expectEvent(ctx, report{reason: diagnosis.PeerFailed, phrases: []string{old.Name().Name, string(evidence)}})
		Expect(old.Delete(ctx)).To(Succeed())
		p.expectRecovery(ctx)
	},
		Entry("when conversion is turned on and it answers 404", func(ctx context.Context, s *site) *envtest.Pod {
			old := s.startOther(ctx, func() { s.program.paths = []string{mutatePath, validatePath} })
			Eventually(ctx, s.convert).Should(failWith("could not find the requested resource"))
			return old.Pod
		}, diagnosis.PathNotFound),
		Entry("when it serves a certificate from the old CA", func(ctx context.Context, s *site) *envtest.Pod {
			return s.startOther(ctx, func() { s.ownCertificate(otherCA.IssueFor(s.serverName())) }).Pod
		}, diagnosis.UnknownAuthority),
		Entry("when its listener is dead", func(ctx context.Context, s *site) *envtest.Pod {
			return s.startDeaf(ctx)
		}, diagnosis.ConnectionRefused),
	)

	It("does not hold the new one back by keeping the lease", func(ctx context.Context) {
		s := install(ctx, shape{})
		s.grant(ctx, coordinationv1.GroupName, "leases")
		Expect(s.Add(ctx, &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Name: "leader"},
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: ptr.To("old pod"), LeaseDurationSeconds: ptr.To[int32](3600), RenewTime: ptr.To(metav1.NowMicro())},
		})).To(Succeed())
		s.program.configure = func(c *envtest.Container, _ *readiness.Options) {
			c.Manager.LeaderElection, c.Manager.LeaderElectionID = true, "leader"
		}
		p := s.start(ctx, patient)
		p.expectRecovery(ctx)
		Expect(p.manager.Elected()).NotTo(BeClosed())
	})

	// replaceUnderLag deletes a pod that has the API server's pooled connections and, for lag, its route.
	replaceUnderLag := func(ctx context.Context, stock bool, lag time.Duration, drain readiness.Limits) (failures []error, log string) {
		s := install(ctx, shape{})
		s.program.stock = stock
		drain.Delay = never
		old := s.start(ctx, drain)
		Eventually(old.Pod).WithContext(ctx).Should(envtest.BeReady())
		Eventually(ctx, s.call).Should(Succeed())
		s.APIServerPath.SetLag(never)
		s.startReady(ctx)
		thaw := time.AfterFunc(lag, func() { s.APIServerPath.SetLag(0) })
		defer thaw.Stop()

		deleted := make(chan error, 1)
		go func() { deleted <- old.Delete(ctx) }()
		call := func() {
			if err := s.call(ctx); err != nil {
				failures = append(failures, err)
			}
		}
		Eventually(ctx, func() <-chan error {
			call()
			return deleted
		}).Should(Receive(Succeed()))
		call()
		return failures, string(old.log.Contents())
	}

	It("serves until its routes and pooled connections have gone", func(ctx context.Context) {
		failures, log := replaceUnderLag(ctx, false, 2*time.Second, readiness.Limits{DrainMin: time.Second, DrainMax: 9 * time.Second})
		Expect(failures).To(BeEmpty())
		Expect(log).NotTo(ContainSubstring("DrainMax"))
	})

	It("asks for a longer drain and grace period if its routes outlast them", func(ctx context.Context) {
		failures, log := replaceUnderLag(ctx, false, never, readiness.Limits{DrainMax: time.Second})
		Expect(failures).NotTo(BeEmpty())
		Expect(log).To(MatchRegexp("calls still arrive.*DrainMax.*terminationGracePeriodSeconds"))
	})

	It("loses calls with the stock server", Label("control"), func(ctx context.Context) {
		failures, _ := replaceUnderLag(ctx, true, 2*time.Second, readiness.Limits{})
		Expect(failures).NotTo(BeEmpty())
	})
})

var _ = Describe("A cache that needs the pod's own conversion webhook", func() {
	// watchGadgets returns a check that passes once the cache has synced.
	watchGadgets := func(ctx context.Context, s *site) healthz.Checker {
		s.grant(ctx, s.group(), "gadgets")
		var informer cache.Informer
		s.program.configure = func(c *envtest.Container, _ *readiness.Options) {
			c.Manager.Cache.DefaultNamespaces = map[string]cache.Config{s.Namespace: {}}
		}
		s.program.setUp = func(mgr manager.Manager) (err error) {
			informer, err = mgr.GetCache().GetInformer(ctx, s.gadget("v2"))
			return err
		}
		return func(*http.Request) error {
			if !informer.HasSynced() {
				return errors.New("the cache has not synced")
			}
			return nil
		}
	}

	It("does not hold the proof back", func(ctx context.Context) {
		s := install(ctx, converting)
		synced := watchGadgets(ctx, s)
		s.start(ctx, patient).expectRecovery(ctx)
		Eventually(ctx, func() error { return synced(nil) }).Should(Succeed())
	})

	It("syncs through the opened Service, even if readiness waits for it", func(ctx context.Context) {
		s := install(ctx, converting)
		synced := watchGadgets(ctx, s)
		confine := s.program.configure
		s.program.configure = func(c *envtest.Container, o *readiness.Options) {
			confine(c, o)
			o.Checks = []healthz.Checker{synced}
		}
		s.start(ctx, patient).expectRecovery(ctx)
		Expect(synced(nil)).To(Succeed())
	})
})
