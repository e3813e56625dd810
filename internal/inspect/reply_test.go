package inspect

import (
	"errors"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/webhookready/webhookready/internal/webhooks"
)

var _ = Describe("The reply to a dry run", func() {
	DescribeTable("shows of a mutating and a validating entry",
		func(reply error, mutating, validating outcome) {
			o := healthy()
			o.others = []entry{testEntry(webhooks.Mutating, "their-m"), testEntry(webhooks.Validating, "their-v")}
			d := dryRun{request: createWidget, err: reply}
			Expect([]outcome{o.outcome(o.entries[0], d), o.outcome(o.entries[1], d)}).To(Equal([]outcome{mutating, validating}))
		},
		Entry("admitted", nil, answered, answered),
		Entry("already there", apierrors.NewAlreadyExists(widgets.GroupResource(), "a"), answered, answered),
		Entry("over quota", apierrors.NewForbidden(widgets.GroupResource(), "a", errors.New("exceeded quota: q")), answered, answered),
		Entry("invalid", errInvalid, answered, silent),
		Entry("forbidden", errForbidden, silent, silent),
		Entry("denied by the validating one", denial("v", "no"), answered, denied),
		Entry("denied by the mutating one, with the code of an invalid object", denial("m", "no"), denied, silent),
		Entry("denied by another mutating one", denial("their-m", "no"), silent, silent),
		Entry("denied in words that quote a failure", denial("their-m", failure("v", "EOF").Error()), silent, silent),
		Entry("failed at the mutating one", failure("m", "EOF"), failed, silent),
		Entry("failed at the validating one", failure("v", "EOF"), answered, failed),
		Entry("failed at another validating one, which can hide ours", failure("their-v", "EOF"), answered, silent),
	)

	It("tells entries of one name apart by URL, and credits neither with a denial", func() {
		o := healthy()
		twin := testEntry(webhooks.Validating, "v")
		twin.Owner, twin.Service.Name = "other", "other"
		o.others = []entry{twin}
		broken, refused := dryRun{request: createWidget, err: failure("v", "EOF")}, dryRun{request: createWidget, err: denial("v", "no")}
		Expect(o.outcome(o.entries[1], broken)).To(Equal(failed))
		Expect(o.outcome(twin, broken)).To(Equal(silent))
		Expect(o.outcome(o.entries[1], refused)).To(Equal(silent))
	})

	DescribeTable("shows of a conversion",
		func(converted bool, reply string, expected outcome) {
			conversion := entry{Entry: webhooks.Entry{Kind: webhooks.Conversion, Owner: widgets.crd, Service: hooks}}
			d := dryRun{request: createWidget}
			if d.resource.converted = converted; reply != "" {
				d.err = errors.New("conversion webhook for example.com/v2, Kind=Widget failed: " + reply)
			}
			Expect(healthy().outcome(conversion, d)).To(Equal(expected))
		},
		Entry("admitted in another version", true, "", answered),
		Entry("admitted in the stored version", false, "", silent),
		Entry("not reached", true, `Post "https://hooks.system.svc:443/convert?timeout=30s": EOF`, failed),
		Entry("not registered", true, "the server could not find the requested resource", failed),
		Entry("unhappy with the made-up object", true, "spec.unit is empty", silent),
	)
})
