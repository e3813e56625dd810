package races_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"golang.org/x/sync/errgroup"

	"github.com/webhookready/webhookready/envtest"
	"github.com/webhookready/webhookready/examples/internal/operator"
	"github.com/webhookready/webhookready/readiness"
)

const (
	coldStarts = 50
	// controlStarts are enough for a control that fails nearly every time.
	controlStarts = 10
	maxLag        = time.Second
	// atOnce overlaps the waits, without loading the machine so that slowness hides the race.
	atOnce = 5
)

// withLibraryUndrained stops at once, so that finished starts do not pile up.
func withLibraryUndrained(ctx context.Context, c envtest.Container) error {
	server := operator.WebhookReady(c.Webhook, readiness.Options{Config: c.Config, Dial: c.Dial})
	server.DrainContext = func(ctx context.Context) context.Context { return ctx }
	return run(ctx, c, server)
}

type lags struct{ apiServer, pods time.Duration }

// firstCalls makes one cold start for each of the lags, and writes the moment
// each replica is Ready. It returns a failure for each start that had any.
func firstCalls(ctx context.Context, main envtest.Main, replicas int, schedule []lags) []error {
	var (
		mu       sync.Mutex
		failures []error
		starts   errgroup.Group
	)
	starts.SetLimit(atOnce)
	for _, lag := range schedule {
		if CurrentSpecReport().Failed() {
			break // Or each of the rest might wait out its patience.
		}
		starts.Go(func() error {
			defer GinkgoRecover()
			if err := coldStart(ctx, main, replicas, lag); err != nil {
				mu.Lock()
				defer mu.Unlock()
				failures = append(failures, err)
			}
			return nil
		})
	}
	_ = starts.Wait()
	return failures
}

func coldStart(ctx context.Context, main envtest.Main, replicas int, lag lags) error {
	r := install(ctx)
	defer func() { Expect(r.Uninstall(context.WithoutCancel(ctx))).To(Succeed()) }()
	r.APIServerPath.SetLag(lag.apiServer)
	r.PodPath.SetLag(lag.pods)

	var calls errgroup.Group
	for range replicas {
		calls.Go(func() error {
			defer GinkgoRecover()
			waitReady(ctx, r.start(ctx, main))
			return r.write(ctx)
		})
	}
	if err := calls.Wait(); err != nil {
		return fmt.Errorf("with the API server's path %s late and the pods' %s: %w", lag.apiServer, lag.pods, err)
	}
	r.expectServiceAsDeployed(ctx)
	return nil
}

var _ = DescribeTable("No first call fails in 50 cold starts, where StartedChecker's do", Label("race"),
	func(ctx SpecContext, replicas int, podsLagToo bool) {
		random := rand.New(rand.NewPCG(uint64(GinkgoRandomSeed()), uint64(replicas)))
		schedule := make([]lags, coldStarts)
		for i := range schedule {
			schedule[i].apiServer = time.Duration(random.Int64N(int64(maxLag)))
			if podsLagToo {
				schedule[i].pods = time.Duration(random.Int64N(int64(maxLag)))
			}
		}

		control := firstCalls(ctx, withStartedChecker, replicas, schedule[:controlStarts])
		failures := firstCalls(ctx, withLibraryUndrained, replicas, schedule)
		AddReportEntry("failed starts", fmt.Sprintf("StartedChecker %d of %d, webhookready %d of %d", len(control), controlStarts, len(failures), coldStarts))

		Expect(failures).To(BeEmpty())
		Expect(control).NotTo(BeEmpty(), "the control must lose the race, or there was none")
		Expect(control).To(HaveEach(beAFailedCall()))
	},
	Entry("with one replica", 1, true),
	Entry("with three replicas", 3, true),
	Entry("with lag only on the API server's path", 1, false),
)
