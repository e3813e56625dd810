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
		Expect(hedge(ctx, true, func(ctx context.Context) int32 {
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
		Expect(hedge(ctx, true, func(context.Context) int32 {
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
})
