//go:build e2e

package e2e_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/testcert"
	"github.com/webhookready/webhookready/test/cluster"
	"github.com/webhookready/webhookready/test/fixture"
)

const (
	badDayOutage = 2 * time.Minute
	// badDayReports bounds the library's Events, and its log lines, for each pod.
	badDayReports = 30
)

// badDay is an operator whose pods were Ready when the trouble began.
type badDay struct {
	*fixture.Operator
	pods []*corev1.Pod
	// refusals stops the probes, and returns the replies that did not say ready.
	refusals func() []string
}

func startBadDay(ctx context.Context) *badDay {
	GinkgoHelper()
	// A leader exits when it cannot renew its lease, with any readiness check.
	operator := fixture.Deploy(ctx, hostedCluster(ctx, cluster.Options{}), fixture.Options{Replicas: 2, Args: []string{"--leader-elect=false"}})
	operator.WaitCallable(ctx)
	operator.WaitReleased(ctx)
	pods, err := operator.Pods(ctx)
	Expect(err).NotTo(HaveOccurred())
	day := &badDay{Operator: operator, pods: pods}
	day.startProbing(ctx)
	return day
}

// startProbing asks the pods themselves, since their status cannot change while the API server is away.
func (d *badDay) startProbing(ctx context.Context) {
	prober := &http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{DialContext: d.Cluster.Node.Dial, DisableKeepAlives: true}}
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	done := make(chan []string)
	go func() {
		var refusals []string
		wait.UntilWithContext(ctx, func(context.Context) {
			for _, pod := range d.pods {
				response, err := prober.Get("http://" + net.JoinHostPort(pod.Status.PodIP, "8081") + "/readyz")
				if err != nil {
					refusals = append(refusals, err.Error())
					continue
				}
				_ = response.Body.Close()
				if response.StatusCode != http.StatusOK {
					refusals = append(refusals, pod.Name+": "+response.Status)
				}
			}
		}, 250*time.Millisecond)
		done <- refusals
	}()
	d.refusals = sync.OnceValue(func() []string {
		stop()
		return <-done
	})
	DeferCleanup(func() { d.refusals() })
}

// last lets the trouble go on.
func (d *badDay) last(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}

func (d *badDay) restartAPIServer(ctx context.Context, after time.Duration) {
	GinkgoHelper()
	d.Cluster.StopAPIServer()
	d.last(ctx, after)
	Expect(d.Cluster.StartAPIServer(ctx)).To(Succeed())
}

func (d *badDay) expectLogged(ctx context.Context, reason diagnosis.Reason) {
	GinkgoHelper()
	for _, pod := range d.pods {
		Eventually(ctx, d.Log).WithArguments(pod).Should(ContainSubstring(`"reason":"%s"`, reason))
	}
}

// expectAttention shows that every pod watches, and reports, again.
func (d *badDay) expectAttention(ctx context.Context) {
	GinkgoHelper()
	d.Mutating.Webhooks[0].ClientConfig.CABundle = testcert.NewCA(testcert.Spec{}).CertPEM
	d.Apply(ctx, d.Mutating)
	for _, pod := range d.pods {
		Eventually(ctx, d.Events).WithTimeout(45 * time.Second).Should(ContainElement(And(
			HaveField("Pod", pod.Name), HaveField("Reason", string(diagnosis.UnknownAuthority)))))
	}
	d.SetCABundle(d.CA.CertPEM)
	d.Apply(ctx, d.Mutating)
}

func (d *badDay) expectSurvival(ctx context.Context) {
	GinkgoHelper()
	d.WaitCallable(ctx)
	Expect(d.refusals()).To(BeEmpty())
	Expect(d.Pods(ctx)).To(HaveExactElements(HaveField("UID", d.pods[0].UID), HaveField("UID", d.pods[1].UID)))
	expectCleanStart(ctx, d.Operator)
	badDayExpectOrder(ctx, d.Operator)
}

// badDayExpectOrder expects the Service as it was deployed, and few Events and log lines.
func badDayExpectOrder(ctx context.Context, operator *fixture.Operator) {
	GinkgoHelper()
	operator.WaitReleased(ctx)
	service, err := fixture.Live(ctx, operator.Cluster, operator.Service)
	Expect(err).NotTo(HaveOccurred())
	Expect(service.ManagedFields).To(HaveLen(1), "only the user owns fields")

	pods, err := operator.Pods(ctx)
	Expect(err).NotTo(HaveOccurred())
	for _, pod := range pods {
		events, err := operator.Events(ctx)
		Expect(err).NotTo(HaveOccurred())
		events = slices.DeleteFunc(events, func(event fixture.Event) bool { return event.Pod != pod.Name || event.Source != "webhookready" })
		log, err := operator.Log(ctx, pod)
		Expect(err).NotTo(HaveOccurred())
		lines := strings.Count(log, `"logger":"webhookready`)
		GinkgoWriter.Printf("%s: %d Events and %d of %d log lines are the library's\n", pod.Name, len(events), lines, strings.Count(log, "\n"))
		Expect(len(events)).To(BeNumerically("<=", badDayReports))
		Expect(lines).To(And(BeNumerically(">", 0), BeNumerically("<=", badDayReports)))
	}
}

func badDayDelete(ctx context.Context, c *cluster.Cluster, objects ...client.Object) {
	GinkgoHelper()
	for _, object := range objects {
		Expect(c.Client.Delete(ctx, object)).To(Succeed())
	}
}

func badDayExpectGone(ctx context.Context, c *cluster.Cluster, objects ...client.Object) {
	GinkgoHelper()
	Consistently(ctx, func(g Gomega) {
		for _, object := range objects {
			_, err := fixture.Live(ctx, c, object)
			g.Expect(err).To(MatchError(apierrors.IsNotFound, "IsNotFound"))
		}
	}).WithTimeout(5 * time.Second).Should(Succeed())
}

// proofStep installs the operator, and returns once its proof is held at one step.
type proofStep func(context.Context, *fixture.Operator) (letGo func())

func holdAtWarning(ctx context.Context, o *fixture.Operator, reason diagnosis.Reason) (letGo func()) {
	GinkgoHelper()
	Eventually(ctx, o.Events).Should(fixture.HaveWarning(reason))
	return func() { o.Install(ctx, o.Deployment) }
}

func holdOpen(ctx context.Context, o *fixture.Operator, lagging *cluster.Host) (letGo func()) {
	GinkgoHelper()
	thaw := fixture.Freeze(lagging)
	o.Install(ctx)
	Eventually(ctx, o.ServiceIsOpen).Should(BeTrue())
	return thaw
}

var _ = Describe("On a bad day", Label("badday"), func() {
	DescribeTable("a container that is killed proves again, and leaves the Service as deployed", func(ctx context.Context, options fixture.Options, step proofStep) {
		operator := fixture.New(ctx, hostedCluster(ctx, cluster.Options{}), options)
		letGo := step(ctx, operator)
		Expect(operator.Cluster.KillContainer(ctx, operator.WaitRunning(ctx))).To(Succeed())
		letGo()

		Eventually(ctx, operator.Pods).Should(ConsistOf(And(WithTransform(fixture.Restarts, Equal(1)), Satisfy(fixture.IsReady))))
		if options.NoCanary {
			operator.WaitCallable(ctx) // The API server's own route is not proved.
		}
		Expect(operator.FirstCall(ctx)).To(Succeed())
		badDayExpectOrder(ctx, operator)
		Expect(operator.Events(ctx)).NotTo(fixture.HaveWarning("WebhooksUnproved"))
	},
		Entry("as soon as it runs", fixture.Options{}, func(ctx context.Context, o *fixture.Operator) func() {
			o.Install(ctx)
			return func() {}
		}),
		Entry("while it waits for its certificate", fixture.Options{CertSecret: true}, func(ctx context.Context, o *fixture.Operator) func() {
			o.Install(ctx, o.Secret)
			return holdAtWarning(ctx, o, diagnosis.CertificateMissing)
		}),
		Entry("while it listens and waits for trust", fixture.Options{}, func(ctx context.Context, o *fixture.Operator) func() {
			o.SetCABundle(nil)
			o.Install(ctx)
			o.SetCABundle(o.CA.CertPEM)
			return holdAtWarning(ctx, o, diagnosis.CABundleEmpty)
		}),
		Entry("while it waits for a handler", fixture.Options{}, func(ctx context.Context, o *fixture.Operator) func() {
			service := o.Mutating.Webhooks[0].ClientConfig.Service
			path := service.Path
			service.Path = ptr.To("/unregistered")
			o.Install(ctx)
			service.Path = path
			return holdAtWarning(ctx, o, diagnosis.PathNotRegistered)
		}),
		Entry("while the Service is open for its own call", fixture.Options{NoCanary: true}, func(ctx context.Context, o *fixture.Operator) func() {
			return holdOpen(ctx, o, o.Cluster.Node)
		}),
		Entry("while the Service is open for the canary", Label("ci"), fixture.Options{}, func(ctx context.Context, o *fixture.Operator) func() {
			return holdOpen(ctx, o, o.Cluster.ControlPlane)
		}),
		Entry("between the proof and the first probe", fixture.Options{}, func(ctx context.Context, o *fixture.Operator) func() {
			o.Container().ReadinessProbe.InitialDelaySeconds = 15
			o.Install(ctx)
			Eventually(ctx, o.Metrics).WithArguments(o.WaitRunning(ctx)).Should(HaveKeyWithValue(HavePrefix("webhookready_ready{"), 1.0))
			Expect(o.ServiceIsOpen(ctx)).To(BeTrue())
			return func() {}
		}),
		Entry("between Ready and the release", fixture.Options{}, func(ctx context.Context, o *fixture.Operator) func() {
			o.Container().ReadinessProbe.InitialDelaySeconds = 10
			holdOpen(ctx, o, o.Cluster.Node)()
			Eventually(ctx, o.Metrics).WithArguments(o.WaitRunning(ctx)).Should(HaveKeyWithValue(HavePrefix("webhookready_ready{"), 1.0))
			readOnly := o.Role.DeepCopy()
			readOnly.Rules = slices.DeleteFunc(readOnly.Rules, func(rule rbacv1.PolicyRule) bool { return slices.Contains(rule.Verbs, "patch") })
			o.Apply(ctx, readOnly)
			o.WaitReady(ctx)
			Eventually(ctx, o.Events).Should(fixture.HaveWarning(diagnosis.PermissionDenied, "verbs: [patch]"))
			Expect(o.ServiceIsOpen(ctx)).To(BeTrue())
			return func() { o.Apply(ctx, o.Role) }
		}),
		Entry("after the release", fixture.Options{}, func(ctx context.Context, o *fixture.Operator) func() {
			Expect(startAndCall(ctx, o)).To(Succeed())
			o.WaitReleased(ctx)
			return func() {}
		}),
	)

	It("the Service that a pod left open when it vanished is released by the next one", func(ctx context.Context) {
		c := hostedCluster(ctx, cluster.Options{})
		operator := fixture.New(ctx, c, fixture.Options{})
		thaw := holdOpen(ctx, operator, c.ControlPlane)
		pod := operator.WaitRunning(ctx)
		// Without its permission the pod cannot clean up, whichever signal reaches it first.
		badDayDelete(ctx, c, operator.RoleBinding)
		Expect(c.KillContainer(ctx, pod)).To(Succeed())
		Expect(c.Client.Delete(ctx, pod, client.GracePeriodSeconds(0))).To(Succeed())
		Expect(operator.ServiceIsOpen(ctx)).To(BeTrue())
		operator.Apply(ctx, operator.RoleBinding)
		thaw()
		operator.WaitReady(ctx)
		Expect(operator.FirstCall(ctx)).To(Succeed())
		badDayExpectOrder(ctx, operator)
	})

	DescribeTable("Ready pods stay Ready", func(ctx context.Context, outage time.Duration) {
		day := startBadDay(ctx)
		day.restartAPIServer(ctx, outage)
		day.expectAttention(ctx)
		day.expectSurvival(ctx)
		Expect(day.Events(ctx)).NotTo(fixture.HaveWarning(diagnosis.PermissionDenied), "no permission was missing")
	},
		Entry("through a restart of the API server", time.Duration(0)),
		Entry("through two minutes without an API server", badDayOutage),
	)

	It("Ready pods stay Ready, warn, and lose no write while their own API requests stall for two minutes", func(ctx context.Context) {
		day := startBadDay(ctx)
		c := day.Cluster
		tally := underWrites(ctx, day.Operator, func() {
			lift := fixture.Firewall(ctx, c.Node, "forward", fmt.Sprintf("ip saddr %s ip daddr %s ct direction original drop", c.PodCIDR(), c.ControlPlane.IP))
			day.last(ctx, badDayOutage)
			day.expectLogged(ctx, diagnosis.APIUnavailable)
			lift(ctx)
		})
		Expect(tally).To(loseNoWrite)
		day.expectAttention(ctx)
		Expect(day.Events(ctx)).To(fixture.HaveWarning(diagnosis.APIUnavailable))
		day.expectSurvival(ctx)
	})

	It("Ready pods stay Ready when their RBAC is revoked, and notice when it returns", func(ctx context.Context) {
		day := startBadDay(ctx)
		bindings := []client.Object{day.RoleBinding, day.ClusterRoleBinding}
		badDayDelete(ctx, day.Cluster, bindings...)
		By("ending the watches, which are authorized only when they begin")
		day.restartAPIServer(ctx, 0)
		day.expectLogged(ctx, diagnosis.PermissionDenied)
		badDayExpectGone(ctx, day.Cluster, bindings...)
		day.WaitCallable(ctx)

		day.Apply(ctx, bindings...)
		day.expectAttention(ctx)
		Expect(day.Events(ctx)).To(fixture.HaveWarning(diagnosis.PermissionDenied, "verbs: [list, watch]"))
		day.expectSurvival(ctx)
	})

	It("a container that restarts after its RBAC was revoked loses only the brief delay", func(ctx context.Context) {
		c := hostedCluster(ctx, cluster.Options{})
		operator := fixture.Deploy(ctx, c, fixture.Options{})
		operator.WaitReleased(ctx)
		badDayDelete(ctx, c, operator.RoleBinding, operator.ClusterRoleBinding)
		pod := operator.WaitRunning(ctx)
		Expect(c.KillContainer(ctx, pod)).To(Succeed())
		Eventually(ctx, operator.Pods).Should(ConsistOf(And(WithTransform(fixture.Restarts, Equal(1)), Satisfy(fixture.IsReady))))
		operator.WaitCallable(ctx)
		Expect(operator.Log(ctx, pod)).To(And(ContainSubstring("not proved"), ContainSubstring("verbs: [list, watch]")))
		badDayExpectOrder(ctx, operator)
	})

	It("Ready pods stay Ready when the Service is deleted, do not bring it back, and prove the new one", func(ctx context.Context) {
		day := startBadDay(ctx)
		badDayDelete(ctx, day.Cluster, day.Service)
		Eventually(ctx, day.Events).Should(fixture.HaveWarning(diagnosis.ServiceMissing, day.Service.Name))
		badDayExpectGone(ctx, day.Cluster, day.Service)
		day.Apply(ctx, day.Service)
		Eventually(ctx, day.Events).Should(ContainElement(HaveField("Message", "Stage service passes now")))
		day.expectSurvival(ctx)
	})

	It("a Service that is deleted while it is open does not come back, and the new one is proved", func(ctx context.Context) {
		c := hostedCluster(ctx, cluster.Options{})
		operator := fixture.New(ctx, c, fixture.Options{})
		thaw := holdOpen(ctx, operator, c.ControlPlane)
		badDayDelete(ctx, c, operator.Service)
		badDayExpectGone(ctx, c, operator.Service)
		operator.Apply(ctx, operator.Service)
		thaw()
		operator.WaitReady(ctx)
		Expect(operator.FirstCall(ctx)).To(Succeed())
		expectCleanStart(ctx, operator)
		badDayExpectOrder(ctx, operator)
	})
})
