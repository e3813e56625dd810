//go:build e2e

package e2e_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/webhookready/webhookready/test/cluster"
	"github.com/webhookready/webhookready/test/fixture"
)

// helmRelease is the example's chart. Under the release name "widget" its
// objects have the fixture's names, so the fixture observes and removes them.
type helmRelease struct {
	*fixture.Operator
	major int
	chart string
}

func newHelmRelease(ctx context.Context, c *cluster.Cluster, major int) helmRelease {
	GinkgoHelper()
	return helmRelease{fixture.New(ctx, c, fixture.Options{}), major, filepath.Join(cluster.Root(), "examples", "chart")}
}

func (r helmRelease) helm(ctx context.Context, verb string, args ...string) error {
	args = append([]string{verb, "widget", "--namespace", r.Namespace, "--timeout", fixture.Patience.String()}, args...)
	if verb == "install" || verb == "upgrade" {
		args = append(args, r.chart, "--set", "image="+fixture.Image)
	}
	_, err := r.Cluster.Helm(ctx, r.major, args...)
	return err
}

func (r helmRelease) widgetField(ctx context.Context, name, field string) (string, error) {
	return r.Cluster.Kubectl(ctx, "get", "widgets.v2.example.webhookready.github.io", name, "--namespace", r.Namespace, "--output", "jsonpath={"+field+"}")
}

// expectNoDrift relies on managedFields, where every writer of a field that stays leaves its name.
func (r helmRelease) expectNoDrift(ctx context.Context) {
	GinkgoHelper()
	expectCleanStart(ctx, r.Operator)
	Expect(fixture.Live(ctx, r.Cluster, r.Service)).To(HaveField("ManagedFields", HaveEach(HaveField("Manager", "helm"))))
}

// installLag leaves routeLag after what delays a first hook anyway: Helm 3 polls
// every 2 s, and the API server holds a create for 2 s while the CRD is new.
const installLag = routeLag + 4*time.Second

const everyHook = "sample.hooks={post-install,post-upgrade,post-rollback}"

func controlPlaneOf(c *cluster.Cluster) *cluster.Host { return c.ControlPlane }
func nodeOf(c *cluster.Cluster) *cluster.Host         { return c.Node }

func helmLifecycle(ctx context.Context, major int, mode cluster.ProxyMode, lagging func(*cluster.Cluster) *cluster.Host) {
	c := hostedCluster(ctx, cluster.Options{ProxyMode: mode})
	release := newHelmRelease(ctx, c, major)
	var lastSample string
	// The hook is the first call: Helm fails if it does.
	run := func(verb string, args ...string) {
		GinkgoHelper()
		By("helm " + verb)
		lag := routeLag
		if verb == "install" {
			lag = installLag
		}
		release.LagStart(ctx, lagging(c), lag)
		Expect(release.helm(ctx, verb, append(args, "--wait")...)).To(Succeed())
		Expect(release.widgetField(ctx, "sample", ".spec.color")).To(Equal("blue"))
		sample, err := release.widgetField(ctx, "sample", ".metadata.uid")
		Expect(err).NotTo(HaveOccurred())
		Expect(sample).NotTo(Equal(lastSample), "the hook did not run")
		lastSample = sample
		release.expectNoDrift(ctx)
	}

	run("install", "--set", everyHook)
	Expect(underWrites(ctx, release.Operator, func() { run("upgrade", "--set", everyHook, "--set", "podAnnotations.revision=two") })).To(loseNoWrite)
	Expect(underWrites(ctx, release.Operator, func() { run("rollback", "1") })).To(loseNoWrite)

	By("helm uninstall")
	fixture.Lag(lagging(c), routeLag)
	Expect(release.helm(ctx, "uninstall", "--wait")).To(Succeed())
	Eventually(ctx, release.Pods).Should(BeEmpty())
	for _, object := range release.Objects() {
		fixture.WaitGone(ctx, c, object)
	}
}

var _ = Describe("Helm", Label("helm"), func() {
	for _, mode := range []cluster.ProxyMode{cluster.IPTables, cluster.NFTables} {
		Describe("with "+string(mode), onOneCluster, func() {
			for _, major := range []int{3, 4} {
				Describe(fmt.Sprint("in version ", major), func() {
					var inCI Labels
					if (major == 4) == (mode == cluster.IPTables) {
						inCI = Label("ci")
					}

					It("installs, upgrades, rolls back and uninstalls with lag on the control plane", inCI, func(ctx context.Context) {
						helmLifecycle(ctx, major, mode, controlPlaneOf)
					})

					// This has no control: the API server's calls do not use the node's rules.
					It("installs, upgrades, rolls back and uninstalls with lag on the node", func(ctx context.Context) {
						helmLifecycle(ctx, major, mode, nodeOf)
					})

					It("fails its hook with StartedChecker and lag on the control plane", asControl, inCI, func(ctx context.Context) {
						c := hostedCluster(ctx, cluster.Options{ProxyMode: mode})
						release := newHelmRelease(ctx, c, major)
						release.LagStart(ctx, c.ControlPlane, installLag)
						Expect(release.helm(ctx, "install", "--wait", "--set", "readiness=started")).To(failToCallWebhook)
					})
				})
			}
		})
	}

	for _, major := range []int{3, 4} {
		Describe(fmt.Sprint("in version ", major), func() {
			It("upgrades without a conflict while the library holds the Service open", func(ctx context.Context) {
				c := hostedCluster(ctx, cluster.Options{})
				release := newHelmRelease(ctx, c, major)
				thaw := fixture.Freeze(c.ControlPlane)
				Expect(release.helm(ctx, "install", "--no-hooks")).To(Succeed())
				Eventually(ctx, release.ServiceIsOpen).Should(BeTrue())
				Expect(release.helm(ctx, "upgrade", "--no-hooks", "--set", "replicas=2")).To(Succeed())
				Expect(release.ServiceIsOpen(ctx)).To(BeTrue())
				thaw()
				release.WaitReady(ctx)
				Expect(release.FirstCall(ctx)).To(Succeed())
				release.expectNoDrift(ctx)
			})

			It("uninstalls for good while the library holds the Service open", func(ctx context.Context) {
				c := hostedCluster(ctx, cluster.Options{})
				release := newHelmRelease(ctx, c, major)
				fixture.Freeze(c.ControlPlane)
				Expect(release.helm(ctx, "install", "--no-hooks")).To(Succeed())
				Eventually(ctx, release.ServiceIsOpen).Should(BeTrue())
				Expect(release.helm(ctx, "uninstall", "--wait")).To(Succeed())
				Eventually(ctx, release.Pods).Should(BeEmpty())
				fixture.WaitGone(ctx, c, release.Service)
			})

			It("fails its upgrade hook with StartedChecker and lag", asControl, func(ctx context.Context) {
				c := hostedCluster(ctx, cluster.Options{})
				release := newHelmRelease(ctx, c, major)
				values := []string{"--wait", "--set", "readiness=started,sample.hooks={post-upgrade}"}
				Expect(release.helm(ctx, "install", values...)).To(Succeed())
				release.WaitCallable(ctx)
				crd, err := fixture.Live(ctx, c, release.CRD)
				Expect(err).NotTo(HaveOccurred())
				Eventually(ctx, time.Now).Should(BeTemporally(">", crd.CreationTimestamp.Add(6*time.Second)), "the CRD is still new")
				release.LagStart(ctx, c.ControlPlane, routeLag)
				Expect(release.helm(ctx, "upgrade", append(values, "--set", "podAnnotations.revision=two")...)).To(failToCallWebhook)
			})

			Describe("and a custom resource in the same release", Label("same-release"), func() { sameReleaseSpecs(major) })
		})
	}

	DescribeTable("installs the chart", Label("chart"), func(ctx context.Context, values string) {
		release := newHelmRelease(ctx, anyCluster(ctx), 4)
		release.Deployment.Spec.Template.Spec.HostNetwork = values == "hostNetwork=true"
		Expect(release.helm(ctx, "install", "--wait", "--set", values)).To(Succeed())
		Expect(release.widgetField(ctx, "sample", ".spec.color")).To(Equal("blue"))
		release.expectNoDrift(ctx)
	},
		func(values string) string { return "with " + values },
		Entry(nil, "replicas=3,webhookready.proof=apiserver"),
		Entry(nil, "certificate.fromAPI=true,webhookPort=10443,probePort=10081"),
		Entry(nil, "hostNetwork=true"),
		Entry(nil, "readiness=started,minReadySeconds=10,preStopSleepSeconds=5"),
	)
})

func sameReleaseSpecs(major int) {
	// The CRD and the certificate come from outside the release, so that only the webhooks are late.
	asSubchart := func(ctx context.Context, c *cluster.Cluster) (release helmRelease, values []string) {
		release = newHelmRelease(ctx, c, major)
		parent := GinkgoT().TempDir()
		Expect(os.CopyFS(parent, os.DirFS(filepath.Join("testdata", "parent")))).To(Succeed())
		Expect(os.CopyFS(filepath.Join(parent, "charts", "widget"), os.DirFS(release.chart))).To(Succeed())
		release.chart = parent
		release.Apply(ctx, release.CRD, release.Secret)
		return release, []string{
			"--set", "widget.crd.install=false,widget.image=" + fixture.Image + ",widget.certificate.secretName=" + release.Secret.Name,
			"--set-literal", "widget.certificate.caBundle=" + string(release.CA.CertPEM),
		}
	}

	It("works as a post-install hook", func(ctx context.Context) {
		release := newHelmRelease(ctx, anyCluster(ctx), major)
		Expect(release.helm(ctx, "install", "--wait")).To(Succeed())
		Expect(release.widgetField(ctx, "sample", ".spec.color")).To(Equal("blue"))
	})

	It("works as the hook of a parent chart, despite lag", func(ctx context.Context) {
		c := hostedCluster(ctx, cluster.Options{})
		release, values := asSubchart(ctx, c)
		release.LagStart(ctx, c.ControlPlane, installLag)
		Expect(release.helm(ctx, "install", append(values, "--wait")...)).To(Succeed())
		Expect(release.widgetField(ctx, "application", ".spec.color")).To(Equal("blue"))
	})

	DescribeTable("fails", asControl, func(ctx context.Context, args []string) {
		c := hostedCluster(ctx, cluster.Options{})
		release, values := asSubchart(ctx, c)
		release.LagStart(ctx, c.ControlPlane, installLag)
		Expect(release.helm(ctx, "install", append(values, args...)...)).To(failToCallWebhook)
	},
		Entry("as a plain template, whatever the check", []string{"--wait", "--set", "hook=false"}),
		Entry("as a hook without --wait", []string{}),
		Entry("as a hook with StartedChecker", []string{"--wait", "--set", "widget.readiness=started"}),
	)
}
