//go:build e2e

package e2e_test

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/webhookready/webhookready/internal/testcert"
	"github.com/webhookready/webhookready/selfprobe"
	"github.com/webhookready/webhookready/test/cluster"
	"github.com/webhookready/webhookready/test/fixture"
)

// rotationRate is in writes a second. Waiting for that many calls takes a second.
const rotationRate = 50

// rotation replays an issuer's and an injector's writes under steady load.
type rotation struct {
	*fixture.Operator
	pod    *corev1.Pod
	writer *fixture.Writer
	// secretChanged is from just before the last write of the Secret.
	secretChanged time.Time
}

func startRotation(ctx context.Context, readiness fixture.Readiness) *rotation {
	GinkgoHelper()
	operator := fixture.New(ctx, hostedCluster(ctx, cluster.Options{}),
		fixture.Options{Readiness: readiness, CertSecret: readiness == fixture.WebhookReady})
	// With the scaffold's request of 10m, a busy machine starves the pod under this load.
	operator.Container().Resources.Requests[corev1.ResourceCPU] = resource.MustParse("500m")
	operator.Install(ctx)
	operator.WaitReady(ctx)
	operator.WaitCallable(ctx)
	r := &rotation{Operator: operator, pod: operator.WaitRunning(ctx), writer: operator.StartWriter(ctx, rotationRate)}
	r.writer.WaitCalls(ctx, 2*rotationRate)
	Expect(r.writer.Tally()).To(HaveField("Failures", BeEmpty()), "before any rotation")
	return r
}

func (r *rotation) nextCA() *testcert.Pair {
	return testcert.NewCA(testcert.Spec{Names: []string{r.CA.Certificate.Subject.CommonName}})
}

func (r *rotation) issue(ctx context.Context, ca *testcert.Pair) {
	GinkgoHelper()
	r.SetCertificate(ca.IssueFor(r.ServerName()))
	r.CA, r.secretChanged = ca, time.Now()
	r.Apply(ctx, r.Secret)
}

// inject writes each object on its own, with that many calls between two writes.
func (r *rotation) inject(ctx context.Context, callsBetween int, cas ...*testcert.Pair) {
	GinkgoHelper()
	var bundle []byte
	for _, ca := range cas {
		bundle = append(bundle, ca.CertPEM...)
	}
	r.SetCABundle(bundle)
	for _, object := range []client.Object{r.Mutating, r.Validating, r.CRD} {
		r.Apply(ctx, object)
		r.writer.WaitCalls(ctx, callsBetween)
	}
}

// waitServed asks the pod on a new connection, for the API server's open ones would hide an old certificate.
func (r *rotation) waitServed(ctx context.Context) {
	GinkgoHelper()
	target := selfprobe.Target{Address: net.JoinHostPort(r.pod.Status.PodIP, "9443"), Insecure: true, Dial: r.Cluster.ControlPlane.Dial}
	Eventually(ctx, func() (bool, error) {
		chain, err := selfprobe.Handshake(ctx, target)
		return err == nil && chain[0].Equal(r.Certificate.Certificate), err
	}).WithTimeout(3*time.Minute).Should(BeTrue(), "the pod does not present the Secret's certificate")
}

// finish lets the calls settle on the new certificate, and reports the figures.
// The outage is from the Secret's change to the last failed call that was sent.
func (r *rotation) finish(ctx context.Context) (tally fixture.Tally, outage time.Duration) {
	GinkgoHelper()
	r.waitServed(ctx)
	r.writer.WaitCalls(ctx, 2*rotationRate)
	tally = r.writer.Stop()
	for _, failure := range tally.Failures {
		outage = max(outage, failure.Sent.Sub(r.secretChanged))
	}
	figures := fmt.Sprintf("%d of %d writes failed", len(tally.Failures), tally.Calls)
	if outage > 0 {
		figures += fmt.Sprintf(", the last sent %s after the Secret changed", outage.Round(time.Millisecond))
	} else if len(tally.Failures) > 0 {
		figures += ", all sent before the Secret changed"
	}
	AddReportEntry("rotation", figures)

	Expect(r.FirstCall(ctx)).To(Succeed(), "all three webhooks, after the rotation")
	pod := r.WaitRunning(ctx)
	Expect(pod.UID).To(Equal(r.pod.UID))
	Expect(fixture.Restarts(pod)).To(BeZero(), "%v", pod.Status.ContainerStatuses[0].LastTerminationState.Terminated)
	return tally, outage
}

var _ = Describe("Rotation", Label("rotation"), func() {
	// The controls wait for kubelet to refresh the volume, which takes a minute or so each.
	DescribeTableSubtree("with", func(readiness fixture.Readiness) {
		var (
			r            *rotation
			oldCA, newCA *testcert.Pair
		)
		control := readiness != fixture.WebhookReady
		quick := Label("ci")
		if control {
			quick = Label()
		}
		BeforeEach(func(ctx context.Context) {
			r = startRotation(ctx, readiness)
			oldCA, newCA = r.CA, r.nextCA()
		})
		expectNoFailure := func(ctx context.Context) {
			GinkgoHelper()
			tally, _ := r.finish(ctx)
			Expect(tally).To(HaveField("Failures", BeEmpty()))
		}

		It("renews the leaf", func(ctx context.Context) {
			r.issue(ctx, oldCA)
			expectNoFailure(ctx)
		})

		It("overlaps the CAs, the bundles first", func(ctx context.Context) {
			r.inject(ctx, 0, oldCA, newCA)
			r.writer.WaitCalls(ctx, rotationRate)
			r.issue(ctx, newCA)
			r.waitServed(ctx)
			r.inject(ctx, 0, newCA)
			expectNoFailure(ctx)
		})

		It("overlaps the CAs, the Secret first", quick, func(ctx context.Context) {
			r.issue(ctx, newCA)
			r.writer.WaitCalls(ctx, rotationRate)
			r.inject(ctx, 0, oldCA, newCA)
			r.waitServed(ctx)
			r.inject(ctx, 0, newCA)
			expectNoFailure(ctx)
		})

		DescribeTable("swaps the CA, the Secret first",
			func(ctx context.Context, callsBetween int) {
				r.issue(ctx, newCA)
				r.writer.WaitCalls(ctx, rotationRate)
				r.inject(ctx, callsBetween, newCA)
				tally, _ := r.finish(ctx)
				if control {
					Expect(len(tally.Failures)).To(BeNumerically(">", 5), "the control did not show the fault")
				} else {
					Expect(len(tally.Failures)).To(BeNumerically("<=", 5), tally.GomegaString())
				}
			},
			Entry("and the bundles back to back", quick, 0),
			Entry("and the bundles half a second apart", rotationRate/2),
		)

		It("swaps the CA, the bundles first", func(ctx context.Context) {
			r.inject(ctx, 0, newCA)
			r.writer.WaitCalls(ctx, rotationRate)
			r.issue(ctx, newCA)
			tally, outage := r.finish(ctx)
			Expect(tally.Failures).To(ContainElement(HaveField("Err", MatchError(ContainSubstring("unknown authority")))))
			if control {
				Expect(outage).To(BeNumerically(">", 250*time.Millisecond), "the control did not show the fault")
			} else {
				Expect(outage).To(BeNumerically("<=", 250*time.Millisecond))
			}
		})
	},
		Entry("CertSecret", fixture.WebhookReady),
		Entry("the stock server", Label("control"), fixture.Started),
	)
})

var _ = Describe("A soak", Label("soak"), func() {
	const (
		goroutines = "go_goroutines"
		openFiles  = "process_open_fds"
		// unattached goroutines are those that no connection accounts for.
		unattached = "goroutines less open files"
		liveHeap   = "go_gc_heap_live_bytes"
		resident   = "process_resident_memory_bytes"
		// warmUp lets the connections that each rotation strands reach the server's idle limit of 90 s.
		warmUp = 2 * time.Minute
	)

	It("keeps memory and goroutines flat through rotations", func(ctx context.Context) {
		duration, err := time.ParseDuration(cmp.Or(os.Getenv("E2E_SOAK"), "15m"))
		Expect(err).NotTo(HaveOccurred(), "E2E_SOAK")
		r := startRotation(ctx, fixture.WebhookReady)

		var samples []map[string]float64
		for end := time.Now().Add(duration); len(samples) < 4 || time.Now().Before(end); {
			oldCA, newCA := r.CA, r.nextCA()
			r.issue(ctx, newCA)
			r.inject(ctx, 0, oldCA, newCA)
			r.waitServed(ctx)
			r.writer.WaitCalls(ctx, 2*rotationRate)
			r.issue(ctx, newCA)
			r.waitServed(ctx)
			r.writer.WaitCalls(ctx, 3*rotationRate)

			sample, err := r.Metrics(ctx, r.pod)
			Expect(err).NotTo(HaveOccurred())
			Expect(sample).To(And(HaveKey(goroutines), HaveKey(openFiles), HaveKey(liveHeap), HaveKey(resident)))
			sample[unattached] = sample[goroutines] - sample[openFiles]
			samples = append(samples, sample)
		}
		tally, _ := r.finish(ctx)

		median := func(series string, quarter int) float64 {
			var values []float64
			for _, sample := range samples[(quarter-1)*len(samples)/4 : quarter*len(samples)/4] {
				values = append(values, sample[series])
			}
			slices.Sort(values)
			return values[len(values)/2]
		}
		AddReportEntry("soak", fmt.Sprintf(
			"%d new CAs and as many renewals in %s; medians of the second and last quarter: "+
				"%.0f and %.0f goroutines, %.0f and %.0f open files, %.1f and %.1f MiB of live heap, %.1f and %.1f MiB resident",
			len(samples), duration, median(goroutines, 2), median(goroutines, 4), median(openFiles, 2), median(openFiles, 4),
			median(liveHeap, 2)/(1<<20), median(liveHeap, 4)/(1<<20), median(resident, 2)/(1<<20), median(resident, 4)/(1<<20)))
		Expect(tally).To(HaveField("Failures", BeEmpty()))
		if duration/4 < warmUp {
			AddReportEntry("soak", fmt.Sprintf("too short to judge growth, which takes %s", 4*warmUp))
			return
		}
		// A goroutine leaked by each rotation would add about 80 in 15 minutes.
		Expect(median(unattached, 4)).To(BeNumerically("<=", median(unattached, 2)+15))
		// Connections vary with the load. Leaked ones would more than double between these quarters.
		Expect(median(openFiles, 4)).To(BeNumerically("<=", 1.5*median(openFiles, 2)))
		Expect(median(liveHeap, 4)).To(BeNumerically("<=", median(liveHeap, 2)+2<<20))
		Expect(median(resident, 4)).To(BeNumerically("<=", median(resident, 2)+8<<20))
	})
})
