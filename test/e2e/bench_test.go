//go:build e2e

package e2e_test

import (
	"context"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/webhookready/webhookready/test/cluster"
	"github.com/webhookready/webhookready/test/fixture"
)

// contender is a way to say Ready. A control that fails every time needs fewer runs than a claim of zero.
type contender struct {
	name      string
	readiness fixture.Readiness
	padded    bool

	starts, laggedStarts, rolloutCalls int
}

var (
	benchPing    = &contender{name: "`Ping`", readiness: fixture.Ping, starts: 10, laggedStarts: 4, rolloutCalls: 2000}
	benchStarted = &contender{name: "`StartedChecker`", readiness: fixture.Started, starts: 25, laggedStarts: 5, rolloutCalls: 2000}
	benchPadded  = &contender{name: "`StartedChecker` with sleeps", readiness: fixture.Started, padded: true, starts: 5, laggedStarts: 2, rolloutCalls: 2000}
	benchLibrary = &contender{name: "webhookready", readiness: fixture.WebhookReady, starts: 100, laggedStarts: 20, rolloutCalls: 10_000}

	contenders = []*contender{benchPing, benchStarted, benchPadded, benchLibrary}
)

// lagKind is a way for the route to be late. If the Service is announced, calls are refused; if not, they meet silence.
type lagKind struct {
	name      string
	announced bool
	lag       time.Duration
	runs      int
}

var (
	shortRefusal = &lagKind{name: "after 5 s of lag", announced: true, lag: routeLag, runs: 10}
	longRefusal  = &lagKind{name: "after 30 s of lag", announced: true, lag: 30 * time.Second, runs: 3}
	// shortSilence is measured in the lagged starts.
	shortSilence = &lagKind{name: "after 5 s with the Service unknown to kube-proxy"}
	longSilence  = &lagKind{name: "after 30 s with the Service unknown to kube-proxy", lag: 30 * time.Second, runs: 3}
)

func (c *contender) operator(ctx context.Context, in *cluster.Cluster) *fixture.Operator {
	operator := fixture.New(ctx, in, fixture.Options{Readiness: c.readiness})
	if c.padded {
		operator.Deployment.Spec.MinReadySeconds = 10
		operator.Container().Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 5}}}
	}
	return operator
}

// interleave spreads every contender's runs over the same stretch of time.
func interleave(runs func(*contender) int, run func(*contender, int)) {
	rounds := runs(benchLibrary)
	for round := range rounds {
		for _, c := range contenders {
			if n := runs(c); (round+1)*n/rounds > round*n/rounds {
				run(c, round)
			}
		}
	}
}

var _ = Describe("The benchmark", Label("bench"), Ordered, ContinueOnFailure, func() {
	results := newBenchResults()
	AfterAll(func() { results.publish() })

	interleave(func(c *contender) int { return c.starts }, func(c *contender, round int) {
		It(fmt.Sprintf("cold start %d of %s", round, c.name), func(ctx context.Context) {
			operator := c.operator(ctx, hostedCluster(ctx, cluster.Options{}))
			results.starts[c] = append(results.starts[c], measureStart(ctx, operator, func() {}))
		})
	})

	lagged := func(ctx context.Context, c *contender, lag func(*fixture.Operator)) (timedStart, time.Duration) {
		operator := c.operator(ctx, hostedCluster(ctx, cluster.Options{}))
		proofTime := func() time.Duration { return 0 }
		start := measureStart(ctx, operator, func() {
			if lag(operator); c == benchLibrary {
				proofTime = watchProof(ctx, operator)
			}
		})
		return start, proofTime()
	}
	interleave(func(c *contender) int { return c.laggedStarts }, func(c *contender, round int) {
		It(fmt.Sprintf("lagged start %d of %s", round, c.name), func(ctx context.Context) {
			start, proof := lagged(ctx, c, func(o *fixture.Operator) { fixture.Lag(o.Cluster.ControlPlane, routeLag) })
			if results.laggedStarts[c] = append(results.laggedStarts[c], start); c == benchLibrary {
				results.proofs[shortSilence] = append(results.proofs[shortSilence], proof)
			}
		})
	})
	for _, kind := range []*lagKind{shortRefusal, longRefusal, longSilence} {
		for round := range kind.runs {
			It(fmt.Sprintf("proof %d %s", round, kind.name), func(ctx context.Context) {
				start, proof := lagged(ctx, benchLibrary, func(o *fixture.Operator) {
					if kind.announced {
						o.AnnounceService(ctx)
					}
					o.LagStart(ctx, o.Cluster.ControlPlane, kind.lag)
				})
				Expect(start.failed).To(BeFalse())
				results.proofs[kind] = append(results.proofs[kind], proof)
			})
		}
	}

	for _, c := range contenders {
		It("rollouts of "+c.name, func(ctx context.Context) {
			results.rollouts[c] = measureRollouts(ctx, c.operator(ctx, hostedCluster(ctx, cluster.Options{})), c.rolloutCalls)
		})
	}

	for _, c := range []*contender{benchStarted, benchLibrary} {
		It("an idle "+c.name, func(ctx context.Context) {
			audit := newAuditLog()
			operator := c.operator(ctx, hostedCluster(ctx, cluster.Options{APIServerFlags: audit.flags()}))
			operator.Install(ctx)
			operator.WaitReady(ctx)
			operator.WaitCallable(ctx)
			operator.WaitReleased(ctx)
			stayReady(ctx, operator, 10*time.Second)
			idleSince := time.Now()
			stayReady(ctx, operator, 30*time.Second)
			if results.idleMiB[c] = memoryMiB(ctx, operator, "VmRSS"); c == benchLibrary {
				stayReady(ctx, operator, idleWindow-time.Since(idleSince))
				results.idle = audit.requestsSince(idleSince)
			}
		})
	}

	It("filling a large cluster", func(ctx context.Context) { fillCluster(ctx, hostedCluster(ctx, cluster.Options{})) })
	for _, c := range []*contender{benchStarted, benchLibrary} {
		It(c.name+" in a large cluster", func(ctx context.Context) {
			operator := c.operator(ctx, hostedCluster(ctx, cluster.Options{}))
			results.largeStarts[c] = measureStart(ctx, operator, func() {})
			stayReady(ctx, operator, 10*time.Second)
			Expect(libraryWarnings(ctx, operator)).To(BeEmpty())
			results.peakMiB[c] = memoryMiB(ctx, operator, "VmHWM")
		})
	}

	It("admission through the wrapper", func(ctx context.Context) {
		stopCluster()
		results.throughput, results.p99 = measureWrapper(ctx)
	})

	It("meets its targets", func() {
		for _, row := range results.rows() {
			Expect(row.met || row.waived).To(BeTrue(), "%s: the target is %s", row.measure, row.target)
		}
	})
})
