package certwatch

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/testcert"
)

// bench drives a Watcher that is not started, on a clock of its own.
type bench struct {
	*Watcher
	clock time.Time
}

func newBench(options Options) *bench {
	b := &bench{Watcher: New(options), clock: time.Now().Round(0)}
	b.now = func() time.Time { return b.clock }
	return b
}

func (b *bench) pass(d time.Duration) { b.clock = b.clock.Add(d) }

func read(p *testcert.Pair) reading {
	return parsePair(document{"tls.crt", p.CertPEM}, document{"tls.key", p.KeyPEM})
}

func (b *bench) files(pairs ...*testcert.Pair) {
	for _, p := range pairs {
		b.observe(func(seen *observations, served *pair) { seen.sawFiles(read(p), served) })
	}
}

func (b *bench) secret(p *testcert.Pair) {
	b.observe(func(seen *observations, served *pair) { seen.sawSecret(read(p), served) })
}

func (b *bench) outage() {
	fault := &diagnosis.Finding{Reason: diagnosis.APIUnavailable, Fix: "wait"}
	b.observe(func(seen *observations, served *pair) { seen.lostSecret(fault, served) })
}

func joined(pairs ...*testcert.Pair) *testcert.Pair {
	all := *pairs[0]
	for _, next := range pairs[1:] {
		all.CertPEM = slices.Concat(all.CertPEM, next.CertPEM)
	}
	return &all
}

var _ = Describe("The choice of a pair", func() {
	var b *bench
	BeforeEach(func() {
		b = newBench(Options{})
		b.files(oldPair)
		b.SetTrust(trusting(oldCA, oldCA, oldCA))
	})

	It("takes a renewal at once, and a return to the earlier pair", func() {
		b.files(renewed)
		Expect(b.State()).To(And(serve(renewed), beClean()))
		b.files(oldPair)
		Expect(b.State()).To(serve(oldPair))
	})

	It("stays on the old pair until the bundles follow", func() {
		b.files(newPair)
		b.pass(day)
		Expect(b.State()).To(And(serve(oldPair), beClean()))
		b.SetTrust(trusting(newCA, newCA, newCA))
		Expect(b.State()).To(And(serve(newPair), beClean()))
	})

	It("moves with the first bundle, and back to the majority if the rest do not follow", func() {
		b.files(newPair)
		b.SetTrust(trusting(newCA, oldCA, oldCA))
		Expect(b.State()).To(serve(newPair))
		b.pass(leadTime)
		Expect(b.State()).To(And(serve(oldPair), HaveField("Distrust", ConsistOf(finding(diagnosis.UnknownAuthority, "caBundle of a ")))))
		b.SetTrust(trusting(newCA, newCA, oldCA))
		b.pass(leadTime)
		Expect(b.State()).To(And(serve(newPair), HaveField("Distrust", ConsistOf(finding(diagnosis.UnknownAuthority, "caBundle of c ")))))
	})

	It("does not follow one bundle back to an older pair", func() {
		b.files(newPair)
		b.SetTrust(trusting(newCA, newCA, newCA))
		b.pass(time.Minute)
		b.SetTrust(trusting(oldCA, newCA, newCA))
		Expect(b.State()).To(serve(newPair))
	})

	It("does not take a new entry for a rotation", func() {
		b.files(newPair)
		b.SetTrust(trusting(oldCA, oldCA, oldCA, newCA))
		Expect(b.State()).To(serve(oldPair))
	})

	It("rejects no entry while overlapping bundles arrive one by one", func() {
		both := joined(oldCA, newCA)
		b.files(newPair)
		for _, bundles := range [][]*testcert.Pair{{both, oldCA, oldCA}, {both, both, oldCA}, {both, both, both}, {newCA, both, both}} {
			b.SetTrust(trusting(bundles...))
			Expect(b.State()).To(beClean())
		}
		Expect(b.State()).To(serve(newPair))
	})

	It("breaks a tie for the newest, also when none is trusted", func() {
		b.files(newPair)
		b.SetTrust(trusting(oldCA, newCA))
		b.pass(leadTime)
		Expect(b.State()).To(serve(newPair))
		b.SetTrust(trusting(testcert.NewCA(testcert.Spec{})))
		Expect(b.State()).To(serve(newPair))
	})

	It("keeps the old pair when the new one has the wrong name", func() {
		b.files(oldCA.IssueFor("hook.elsewhere.svc"))
		Expect(b.State()).To(serve(oldPair))
	})

	It("holds an early pair back until its time", func() {
		early := oldCA.Issue(valid(time.Minute, 90*day))
		b.files(early)
		Expect(b.State()).To(And(serve(oldPair), warn(diagnosis.CertificateNotYetValid)))
		b.pass(2 * time.Minute)
		Expect(b.State()).To(And(serve(early), beClean()))
	})

	It("gives up a trusted pair when it expires, having said why it was kept", func() {
		b = newBench(Options{})
		b.SetTrust(trusting(oldCA))
		b.files(oldCA.Issue(valid(-day, time.Minute)), newPair)
		Expect(b.State()).To(warn(diagnosis.CertificateExpiring, "a newer one is loaded"))
		b.pass(2 * time.Minute)
		Expect(b.State()).To(And(serve(newPair), HaveField("Fault", BeNil())))
	})

	It("forgets old pairs, but never the served one", func() {
		for range 3 * historySize {
			b.files(newCA.IssueFor(serviceName))
		}
		Expect(b.seen.pairs).To(HaveLen(historySize))
		Expect(b.State()).To(serve(oldPair))
	})

	It("fails Check on distrust only until it has passed", func() {
		b.SetTrust(trusting(newCA))
		Expect(b.Check(nil)).To(finding(diagnosis.UnknownAuthority))
		b.SetTrust(trusting(newCA, oldCA))
		Expect(b.Check(nil)).To(Succeed())
		b.SetTrust(trusting(newCA))
		Expect(b.Check(nil)).To(Succeed())
	})

	Context("when the entries abstain", func() {
		abstaining := func(bundles ...*testcert.Pair) []Trust {
			trusts := trusting(bundles...)
			for i := range trusts {
				trusts[i].Abstains = true
			}
			return trusts
		}

		It("is the newest, which they may reject without failing Check", func() {
			b.files(newPair)
			b.SetTrust(abstaining(oldCA, oldCA, oldCA))
			Expect(b.State()).To(And(serve(newPair), HaveField("Distrust", HaveLen(3))))
			Expect(b.Check(nil)).To(Succeed())
		})

		It("is not led by a change of theirs", func() {
			b.files(newPair)
			b.SetTrust(append(abstaining(newCA), trusting(oldCA, oldCA)[1]))
			Expect(b.State()).To(serve(oldPair))
		})
	})

	It("allocates nothing to answer", func() {
		Expect(testing.AllocsPerRun(100, func() { _, _ = b.State(), b.Check(nil) })).To(BeZero())
	})

	It("settles on a pair that no remembered one beats, whatever the order of events", func() {
		random := rand.New(rand.NewPCG(uint64(GinkgoRandomSeed()), 0))
		bundles := []*testcert.Pair{oldCA, newCA, joined(oldCA, newCA)}
		pairs := []*testcert.Pair{oldPair, renewed, newPair, newCA.Issue(valid(-day, time.Minute)), oldCA.Issue(valid(time.Minute, day))}
		trusts := trusting(oldCA, oldCA, oldCA)
		for range 150 {
			switch random.IntN(3) {
			case 0:
				b.files(pairs[random.IntN(len(pairs))])
			case 1:
				trusts[random.IntN(len(trusts))].CABundle = bundles[random.IntN(len(bundles))].CertPEM
				b.SetTrust(trusts)
			default:
				b.pass(leadTime)
				for _, other := range b.seen.pairs {
					rejections := slices.DeleteFunc(slices.Clone(trusts), func(t Trust) bool { return distrust(other.chain, t, b.clock) == nil })
					Expect(len(b.State().Distrust)).To(BeNumerically("<=", len(rejections)))
				}
			}
			Expect(b.State().Fault).NotTo(HaveOccurred())
		}
	})

	Context("with a Secret and a volume", func() {
		BeforeEach(func() { b = newBench(Options{CertSecret: "cert"}) })

		It("is not pulled back by a volume that lags", func() {
			third := oldCA.IssueFor(serviceName)
			b.files(oldPair)
			b.secret(renewed)
			b.secret(third)
			b.outage()
			b.files(renewed)
			Expect(b.State()).To(And(serve(third), warn(diagnosis.APIUnavailable)))
			b.files(newPair)
			Expect(b.State()).To(serve(newPair))
		})

		It("takes files that changed before the outage was noticed", func() {
			b.files(oldPair)
			b.secret(oldPair)
			b.files(newPair, newPair)
			Expect(b.State()).To(serve(oldPair))
			b.outage()
			Expect(b.State()).To(serve(newPair))
		})

		It("does not take files for an outage's news if the Secret may be newer", func() {
			b.secret(newPair)
			b.files(oldPair)
			b.outage()
			Expect(b.State()).To(serve(newPair))

			b.secret(newPair)
			b.files(renewed)
			b.secret(newPair)
			b.outage()
			Expect(b.State()).To(serve(newPair))
		})

		It("follows the files wherever they go if the Secret was never read", func() {
			b.outage()
			b.files(oldPair, renewed, oldPair)
			Expect(b.State()).To(serve(oldPair))
		})

		It("finds the trusted pair in the volume after a restart in mid-rotation", func() {
			b.files(oldPair)
			b.secret(newPair)
			Expect(b.State()).To(serve(newPair))
			b.SetTrust(trusting(oldCA))
			Expect(b.State()).To(serve(oldPair))
		})
	})
})
