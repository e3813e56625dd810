package main

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/webhookready/webhookready/diagnosis"
)

func TestDemo(t *testing.T) {
	RegisterFailHandler(Fail)
	ctrl.SetLogger(logr.Discard())
	RunSpecs(t, "demo")
}

var _ = Describe("The demo", func() {
	It("shows the stock checks losing their first write, and every stage passing", func(ctx SpecContext) {
		var out strings.Builder
		Expect(run(ctx, io.MultiWriter(&out, GinkgoWriter), "../config", 3*time.Second)).To(Succeed())

		Expect(out.String()).To(And(
			MatchRegexp(`(?m)^Ping .* FAILED `),
			MatchRegexp(`(?m)^StartedChecker .* FAILED `),
			MatchRegexp(`(?m)^webhookready .* passed +0 `),
			ContainSubstring(serviceReleased),
		))
		for _, stage := range diagnosis.Stages() {
			Expect(out.String()).To(ContainSubstring("stage %s: passed", stage))
		}
	})

	It("refuses a bad lag or directory before it starts anything", func(ctx SpecContext) {
		Expect(run(ctx, GinkgoWriter, "../config", -time.Second)).To(MatchError(ContainSubstring("-lag=-1s")))
		Expect(run(ctx, GinkgoWriter, "absent", time.Second)).To(MatchError(ContainSubstring("absent")))
	})
})
