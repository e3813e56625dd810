package inspect

import (
	"context"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

var _ = Describe("hedge", func() {
	It("passes with a later try while the first hangs, and ends the first", func(ctx context.Context) {
		var tries, running atomic.Int32
		Expect(hedge(ctx, &hedgePace{}, func(ctx context.Context) int32 {
			running.Add(1)
			defer running.Add(-1)
			try := tries.Add(1)
			if try == 1 {
				<-ctx.Done()
			}
			return try
		}, func(try int32) bool { return try == 3 })).To(BeEquivalentTo(3))
		Expect(running.Load()).To(BeZero())
	}, SpecTimeout(time.Minute))

	It("fails with the first try's result, however slow", func(ctx context.Context) {
		var tries atomic.Int32
		third := make(chan struct{})
		Expect(hedge(ctx, &hedgePace{}, func(context.Context) int32 {
			try := tries.Add(1)
			switch try {
			case 1:
				<-third
			case 3:
				close(third)
			}
			return try
		}, func(int32) bool { return false })).To(BeEquivalentTo(1))
	}, SpecTimeout(time.Minute))

	It("makes few tries while hanging lasts, and is quick again after a calm", func() {
		pace, start := &hedgePace{}, time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
		now, tries := start, 0
		for ; now.Sub(start) < time.Minute; tries++ {
			now = now.Add(pace.gap(now))
			pace.tried(now)
			if now.Sub(start) < 10*time.Second {
				Expect(pace.gap(now)).To(BeNumerically("<", time.Second))
			}
		}
		Expect(tries).To(BeNumerically("<=", 50))
		Expect(pace.gap(now.Add(time.Minute))).To(BeNumerically("<", time.Second))
	})

	DescribeTable("stays slow from one round of a wait to the next",
		func(timeout, reading time.Duration) {
			pace, start := &hedgePace{}, time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
			now := start
			hang := func(duration time.Duration) {
				began, end := now, now.Add(duration)
				for gap := pace.gap(now); now.Add(gap).Before(end); gap = pace.gap(now) {
					if now = now.Add(gap); now.Sub(start) > 2*quickHedgeFor {
						Expect(gap).To(Equal(slowHedge), "after %s", now.Sub(start))
					}
					pace.tried(now)
				}
				now = end
				pace.ended(began, now)
			}
			for now.Sub(start) < 5*time.Minute {
				hang(timeout)
				now = now.Add(callPause)
				hang(min(timeout, callSpell-callPause))
				now = now.Add(reading)
			}
		},
		Entry("with timeoutSeconds 1, too short for a slow extra try", time.Second, 100*time.Millisecond),
		Entry("with timeoutSeconds 5", 5*time.Second, 100*time.Millisecond),
		Entry("with timeoutSeconds 10, far from the cluster", 10*time.Second, 4*time.Second),
	)
})
