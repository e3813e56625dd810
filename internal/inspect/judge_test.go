package inspect

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/testcert"
	"github.com/webhookready/webhookready/internal/webhooks"
)

var (
	errRefused = errors.New("dial tcp 192.0.2.1:9443: connect: connection refused")
	noRule     = &diagnosis.Finding{Reason: diagnosis.PermissionDenied, Cause: "not allowed"}
)

func everySight(o *observation, change func(*sight)) {
	for _, seen := range o.sights {
		change(seen)
	}
}

func blind(seen *sight) { *seen = sight{unforwarded: noRule, unproxied: noRule} }

func failOpen(o *observation) { o.entries[0].FailOpen, o.entries[1].FailOpen = true, true }

func externalName(o *observation) {
	o.backends[hooks].service.Spec = corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "hooks.example"}
}

func coverSlices(o *observation) {
	o.entries[1].Rules = append(o.entries[1].Rules, rule("discovery.k8s.io", "v1", "endpointslices", update)...)
}

func callable(basis Basis, warnings ...diagnosis.Reason) OmegaMatcher {
	return And(HaveField("Verdict", Callable), HaveField("Basis", basis), WithTransform(reasons, ConsistOf(warnings)))
}

func because(verdict Verdict, reason diagnosis.Reason, phrase string) OmegaMatcher {
	return And(HaveField("Verdict", verdict), WithTransform(func(w Webhook) string { return w.Findings[0].Error() },
		And(HavePrefix(string(reason)+":"), ContainSubstring(phrase), ContainSubstring("Fix: "))))
}

func reasons(w Webhook) (all []diagnosis.Reason) {
	for _, finding := range w.Findings {
		all = append(all, finding.Reason)
	}
	return all
}

var _ = Describe("The judge", func() {
	DescribeTable("says of the validating entry",
		func(change func(*observation), expected OmegaMatcher) {
			o := healthy()
			change(o)
			Expect(judge{observation: o}.report().Webhooks[1]).To(expected)
		},
		Entry("that an admitted dry run proves it", func(*observation) {}, callable(Proved)),
		Entry("that its sibling proves the route, if validation ends the dry run", func(o *observation) { o.dryRuns[0].err = errInvalid }, callable(RouteProved)),
		Entry("that Ignore leaves it inferred", failOpen, callable(Inferred)),
		Entry("that matchConditions leave it inferred", func(o *observation) { o.entries[0].Conditional, o.entries[1].Conditional = true, true }, callable(Inferred)),
		Entry("that the canary proves the route", func(o *observation) {
			failOpen(o)
			o.entries = append(o.entries, testEntry(webhooks.Validating, "webhookready"))
			o.canaries = map[entryID]canaryCall{o.entries[2].id(): {pod: "pod-0"}}
		}, callable(RouteProved)),
		Entry("that a call stands without a look at the pods", func(o *observation) { everySight(o, blind) },
			And(callable(Proved, diagnosis.PermissionDenied), HaveField("Inferred", ContainElement(ContainSubstring("0 could be examined"))))),
		Entry("that a sibling with another caBundle does not vouch for unseen pods", func(o *observation) {
			everySight(o, blind)
			o.dryRuns[0].err, o.entries[1].CABundle = errInvalid, testcert.NewCA(testcert.Spec{}).CertPEM
		}, because(Unknown, diagnosis.NotProved, "ended early")),
		Entry("which rule is missing, with neither", func(o *observation) {
			everySight(o, blind)
			o.dryRuns[0].err = errForbidden
		}, because(Unknown, diagnosis.PermissionDenied, "resources: [widgets], verbs: [create]")),
		Entry("that a URL under Ignore cannot be told", func(o *observation) {
			failOpen(o)
			o.entries[1].URL, o.entries[1].Service.Name = "https://hooks.example", ""
		}, because(Unknown, diagnosis.NotProved, "--expect-denied")),
		Entry("that a dry run cut off tells nothing", func(o *observation) {
			everySight(o, blind)
			o.dryRuns[0].err = context.DeadlineExceeded
		}, because(Unknown, diagnosis.Timeout, "no reply")),

		Entry("that one pod's certificate fails it, though calls pass", func(o *observation) { o.sightOf(1).chain = chainFor("other.example") },
			because(NotCallable, diagnosis.WrongName, "pod-1")),
		Entry("that such a pod is foreign, if another workload made it", func(o *observation) {
			o.sightOf(1).chain, o.backends[hooks].pods[1].OwnerReferences[0].Name = chainFor("other.example"), "stranger"
		}, because(NotCallable, diagnosis.ForeignEndpoint, "other.example")),
		Entry("that one pod lacks the handler", func(o *observation) { o.sightOf(2).served["/v"] = false }, because(NotCallable, diagnosis.PathNotRegistered, "pod-2")),
		Entry("that one pod does not listen", func(o *observation) { *o.sightOf(0) = sight{handshake: errRefused, proxy: errRefused} },
			because(NotCallable, diagnosis.ListenerDown, "pod-0")),
		Entry("the same without port-forward", func(o *observation) { *o.sightOf(0) = sight{unforwarded: noRule, proxy: errRefused} },
			because(NotCallable, diagnosis.ListenerDown, "pod-0")),
		Entry("that one pod is beyond the API server's reach", func(o *observation) { o.sightOf(0).proxy = context.DeadlineExceeded },
			because(NotCallable, diagnosis.APIServerCannotCall, "pod-0")),
		Entry("that a bad pod which gets no calls is a warning", func(o *observation) {
			o.sightOf(1).chain, o.backends[hooks].endpoints[1].Ready = chainFor("other.example"), false
		}, callable(Proved, diagnosis.WrongName)),

		Entry("nothing of a pod proxy that works nowhere, if calls pass", func(o *observation) { everySight(o, func(s *sight) { s.proxy = errRefused }) }, callable(Proved)),
		Entry("nothing of a server that binds only the pod's address", func(o *observation) {
			everySight(o, func(s *sight) { s.handshake, s.chain = errRefused, nil })
		}, callable(Proved)),
		Entry("nothing of a server that says 404 to all but reviews", func(o *observation) { everySight(o, func(s *sight) { s.served["/v"] = false }) }, callable(Proved)),
		Entry("nothing of a client certificate that the API server has", func(o *observation) {
			everySight(o, func(s *sight) { s.handshake = &diagnosis.Finding{Reason: diagnosis.ClientCertificateRequired} })
		}, callable(Proved)),
		Entry("nothing of an empty caBundle, if the API server's own roots do", func(o *observation) { o.entries[1].CABundle = nil }, callable(Proved)),
		Entry("that a headless Service can work", func(o *observation) { o.backends[hooks].service.Spec.ClusterIP = corev1.ClusterIPNone },
			callable(Proved, diagnosis.ServiceUnsupported)),

		Entry("that an ExternalName can work", externalName, callable(Proved, diagnosis.ServiceUnsupported)),
		Entry("that an ExternalName cannot be told without a call", func(o *observation) { externalName(o); failOpen(o) },
			because(Unknown, diagnosis.NotProved, "--expect-denied")),
		Entry("that an ExternalName is why a call failed", func(o *observation) {
			externalName(o)
			o.dryRuns[0].err = failure("m", errRefused.Error())
		}, because(NotCallable, diagnosis.ServiceUnsupported, "ExternalName")),

		Entry("that a client certificate is lacking", func(o *observation) {
			everySight(o, func(s *sight) { s.handshake = &diagnosis.Finding{Reason: diagnosis.ClientCertificateRequired} })
			o.dryRuns[0].err = failure("v", "remote error: tls: certificate required")
		}, because(NotCallable, diagnosis.ClientCertificateRequired, "admission kubeconfig")),
		Entry("that a sidecar answers the API server", func(o *observation) {
			o.dryRuns[0].err = failure("v", "x509: certificate is not valid for any names, but wanted to match hooks.system.svc")
		}, because(NotCallable, diagnosis.APIServerCannotCall, "sidecar")),
		Entry("that the TLS versions differ", func(o *observation) {
			o.dryRuns[0].err = failure("v", "remote error: tls: protocol version not supported")
		},
			because(NotCallable, diagnosis.APIServerCannotCall, "TLS 1.2")),
		Entry("that the address families may differ", func(o *observation) {
			o.backends[hooks].service.Spec.ClusterIP, o.dryRuns[0].err = "2001:db8::1", failure("v", "context deadline exceeded")
		}, because(NotCallable, diagnosis.APIServerCannotCall, "IPv6")),
		Entry("that a caBundle is empty, even with no pod to ask", func(o *observation) {
			everySight(o, blind)
			o.dryRuns, o.entries[1].CABundle = nil, nil
		}, because(NotCallable, diagnosis.CABundleEmpty, "no caBundle")),
		Entry("that a blank caBundle is empty", func(o *observation) { o.dryRuns, o.entries[1].CABundle = nil, []byte("\n") },
			because(NotCallable, diagnosis.CABundleEmpty, "injector")),
		Entry("that a blank caBundle is empty, even with no pod to ask", func(o *observation) {
			everySight(o, blind)
			o.dryRuns, o.entries[1].CABundle = nil, []byte("\n")
		}, because(NotCallable, diagnosis.CABundleEmpty, "injector")),
		Entry("why its pod exits, and no more of the log", func(o *observation) {
			b := o.backends[hooks]
			b.endpoints, o.dryRuns = nil, nil
			b.troubles["pod-0"] = trouble{lastLog: "password=hunter2 open /certs/tls.crt: no such file or directory"}
		}, And(because(NotCallable, diagnosis.CertificateMissing, "/certs/tls.crt"), Not(because(NotCallable, diagnosis.CertificateMissing, "hunter2")))),
		Entry("that its CA expires soon", func(o *observation) {
			ca := testcert.NewCA(testcert.Spec{Names: []string{"old CA"}, NotBefore: time.Now().AddDate(-1, 0, 0), NotAfter: time.Now().AddDate(0, 0, 3)})
			o.entries[1].CABundle = ca.CertPEM
			everySight(o, func(s *sight) { s.chain = []*x509.Certificate{ca.IssueFor("hooks.system.svc").Certificate} })
		}, callable(Proved, diagnosis.CAExpiring)),
		Entry("that it would block its own EndpointSlices", coverSlices, callable(Proved, diagnosis.SelfBlockingEntry)),
		Entry("that it does block them, once none is listed", func(o *observation) {
			coverSlices(o)
			o.backends[hooks].endpoints, o.dryRuns = nil, nil
		}, because(NotCallable, diagnosis.SelfBlockingEntry, "EndpointSlices")),
		Entry("that it would block its own pods", func(o *observation) {
			o.entries[1].Rules = append(o.entries[1].Rules, rule("", "v1", "pods", create)...)
		}, callable(Proved, diagnosis.SelfBlockingEntry)),
	)

	DescribeTable("lets check pass, and holds wait back, for",
		func(change func(*observation), reason diagnosis.Reason) {
			o := healthy()
			change(o)
			Expect(judge{observation: o}.report().Verdict).To(Equal(Callable))
			Expect(diagnosis.ReasonOf(judge{observation: o, waiting: true}.report().Err())).To(Equal(reason))
		},
		Entry("a route that is only inferred", failOpen, diagnosis.NotProved),
		Entry("a Deployment with an old pod", func(o *observation) {
			o.deployments = []appsv1.Deployment{{Status: appsv1.DeploymentStatus{Replicas: 2, UpdatedReplicas: 1, AvailableReplicas: 2}}}
		}, diagnosis.RolloutIncomplete),
		Entry("a terminating pod that still listens", func(o *observation) {
			o.backends[hooks].endpoints[0] = webhooks.Endpoint{Pod: "pod-0", IP: "192.0.2.1", Port: 9443, Terminating: true}
		}, diagnosis.RolloutIncomplete),
		Entry("a cluster without webhooks", func(o *observation) { o.entries = nil }, diagnosis.NoEntries),
	)

	DescribeTable("concludes from a manifest",
		func(expectDenied bool, reply error, verdict Verdict, reason diagnosis.Reason) {
			o := healthy()
			o.dryRuns = []dryRun{{request: createWidget, manifest: true, err: reply}}
			o.others = []entry{testEntry(webhooks.Mutating, "theirs")}
			report := judge{observation: o, options: Options{ExpectDenied: expectDenied}}.report()
			Expect(report.Verdict).To(Equal(verdict))
			Expect(diagnosis.ReasonOf(report.Err())).To(Equal(reason))
		},
		Entry("admitted", false, nil, Callable, diagnosis.Reason("")),
		Entry("denied", false, denial("v", "no"), Callable, diagnosis.Reason("")),
		Entry("denied, as expected", true, denial("v", "no"), Callable, diagnosis.Reason("")),
		Entry("admitted, against expectation", true, nil, NotCallable, diagnosis.NotDenied),
		Entry("denied by another operator", true, denial("theirs", "no"), Unknown, diagnosis.ManifestRejected),
		Entry("refused by the schema, which is no denial", true, errInvalid, Unknown, diagnosis.ManifestRejected),
		Entry("refused by RBAC, which is none either", true, errForbidden, Unknown, diagnosis.PermissionDenied),
		Entry("stopped by another operator's dead webhook", false, failure("theirs", "EOF"), NotCallable, diagnosis.APIServerCannotCall),
		Entry("meant for a namespace that is not there", false, apierrors.NewNotFound(corev1.Resource("namespaces"), "later"), Unknown, diagnosis.TargetMissing),
	)

	DescribeTable("does not pass a validating entry whose dry run",
		func(change func(*observation), verdict Verdict, reason diagnosis.Reason) {
			o := healthy()
			o.others, o.entries = o.entries[:1], o.entries[1:]
			change(o)
			for _, waiting := range []bool{false, true} {
				report := judge{observation: o, waiting: waiting, options: Options{AcceptInferred: true}}.report()
				Expect(report.Verdict).To(Equal(verdict))
				Expect(diagnosis.ReasonOf(report.Err())).To(Equal(reason))
				Expect(hopeless(report)).To(BeFalse())
			}
		},
		Entry("failed at another entry on its route", func(o *observation) { o.dryRuns[0].err = failure("m", errRefused.Error()) },
			NotCallable, diagnosis.APIServerCannotCall),
		Entry("failed on its route, at an entry that could not be read", func(o *observation) {
			o.others, o.dryRuns[0].err = nil, failure("m", errRefused.Error())
		}, NotCallable, diagnosis.APIServerCannotCall),
		Entry("failed on another route", func(o *observation) {
			o.entries[0].Port, o.backends[hooks].service.Spec.Ports[0].Port, o.dryRuns[0].err = 8443, 8443, failure("m", errRefused.Error())
		}, Unknown, diagnosis.APIServerCannotCall),
		Entry("failed on another entry's caBundle", func(o *observation) {
			o.others[0].CABundle, o.dryRuns[0].err = nil, failure("m", "x509: certificate signed by unknown authority")
		}, Unknown, diagnosis.APIServerCannotCall),
		Entry("hung", func(o *observation) { o.dryRuns[0].err = context.DeadlineExceeded }, Unknown, diagnosis.Timeout),
		Entry("hung, before another was forbidden", func(o *observation) {
			o.dryRuns = []dryRun{{request: createWidget, err: context.DeadlineExceeded}, {request: createWidget, err: errForbidden}}
		}, Unknown, diagnosis.Timeout),
		Entry("hung, though the canary passed", func(o *observation) {
			o.entries = append(o.entries, testEntry(webhooks.Validating, "webhookready"))
			o.canaries, o.dryRuns[0].err = map[entryID]canaryCall{o.entries[1].id(): {}}, context.DeadlineExceeded
		}, Unknown, diagnosis.Timeout),
		Entry("was timed out by the API server", func(o *observation) { o.dryRuns[0].err = apierrors.NewTimeoutError("too slow", 0) }, Unknown, diagnosis.Timeout),
		Entry("lost its connection", func(o *observation) { o.dryRuns[0].err = errRefused }, Unknown, diagnosis.APIUnavailable),
		Entry("was the canary's, and hung", func(o *observation) {
			o.canaries = map[entryID]canaryCall{o.entries[0].id(): {fault: &diagnosis.Finding{Reason: diagnosis.APIUnavailable, Err: context.DeadlineExceeded}}}
		}, Unknown, diagnosis.APIUnavailable),
	)

	DescribeTable("reports a call that failed outside the target, though the route is proved,",
		func(change func(*observation), severity Severity, verdict Verdict) {
			o := healthy()
			o.others, o.entries[0] = []entry{o.entries[0]}, testEntry(webhooks.Validating, "webhookready")
			o.others[0].Service.Name, o.entries[0].Rules = "typo", nil
			o.canaries = map[entryID]canaryCall{o.entries[0].id(): {}}
			o.dryRuns[0].err = apierrors.NewInternalError(errors.New(`failed calling webhook "m": service "typo" not found`))
			change(o)
			for _, waiting := range []bool{false, true} {
				report := judge{observation: o, waiting: waiting}.report()
				Expect(report.Verdict).To(Equal(verdict))
				Expect(report.Findings).To(ConsistOf(And(
					HaveField("Severity", severity), HaveField("Reason", diagnosis.APIServerCannotCall), HaveField("Evidence", ContainSubstring("typo")))))
			}
		},
		Entry("as a warning", func(*observation) {}, Warning, Callable),
		Entry("once for many probes", func(o *observation) {
			o.dryRuns = append(o.dryRuns, o.dryRuns[0])
			o.dryRuns[1].operation = update
		}, Warning, Callable),
		Entry("at an entry that could not be read", func(o *observation) { o.others = nil }, Warning, Callable),
		Entry("if it was the canary's", func(o *observation) {
			o.canaries[o.entries[0].id()] = canaryCall{fault: &diagnosis.Finding{Reason: diagnosis.CanaryUnanswered, Err: o.dryRuns[0].err}}
			o.dryRuns[0].err = nil
		}, Warning, Callable),
		Entry("as a fault, in a configuration of the target", func(o *observation) {
			o.entries = append(o.entries, testEntry(webhooks.Mutating, "sibling"))
		}, Fault, NotCallable),
	)

	It("reports a call that failed at the target only for its entry", func() {
		o := healthy()
		o.dryRuns[0].err = failure("m", "EOF")
		Expect(judge{observation: o}.report()).To(And(HaveField("Verdict", NotCallable), HaveField("Findings", BeEmpty())))
	})

	DescribeTable("reads a denial in the name of a mutating and a validating entry",
		func(change func(*observation), reason diagnosis.Reason, mutating, validating Basis) {
			o := healthy()
			o.entries[0].Name = "v"
			o.dryRuns = []dryRun{{request: createWidget, manifest: true, err: denial("v", "no")}}
			change(o)
			report := judge{observation: o, options: Options{ExpectDenied: true}}.report()
			Expect(diagnosis.ReasonOf(report.Err())).To(Equal(reason))
			Expect(report.Webhooks).To(HaveExactElements(callable(mutating), callable(validating)))
		},
		Entry("as the target's, and as a call to the mutating one", func(*observation) {}, diagnosis.Reason(""), Proved, RouteProved),
		Entry("as no proof of a mutating one under Ignore", failOpen, diagnosis.Reason(""), Inferred, Inferred),
		Entry("as nobody's, if an outsider has the name too", func(o *observation) {
			o.others = []entry{o.entries[0]}
			o.others[0].Owner = "other"
		}, diagnosis.ManifestRejected, Inferred, Inferred),
	)

	It("does not pass manifests on a cluster without webhooks", func() {
		for _, expectDenied := range []bool{false, true} {
			options := Options{Manifests: []*unstructured.Unstructured{{}}, ExpectDenied: expectDenied}
			Expect(diagnosis.ReasonOf(judge{observation: &observation{}, options: options}.report().Err())).To(Equal(diagnosis.NoEntries))
		}
	})

	It("lets wait settle for less, by the option that it advises", func() {
		o := healthy()
		failOpen(o)
		waitWith := func(options Options) error {
			return judge{observation: o, options: options, waiting: true}.report().Err()
		}
		Expect(waitWith(Options{})).To(MatchError(ContainSubstring("--accept-inferred")))
		Expect(waitWith(Options{FromGo: true})).To(MatchError(And(ContainSubstring("Options.AcceptInferred"), Not(MatchRegexp(` --?[a-z]`)))))
		Expect(waitWith(Options{AcceptInferred: true})).To(Succeed())
	})

	It("still infers for a user who may send no dry run", func() {
		o := healthy()
		o.dryRuns[0].err = errForbidden
		Expect(judge{observation: o}.report().Webhooks).To(HaveEach(callable(Inferred)))
	})

	It("cannot tell while a list that may hide entries is forbidden", func() {
		o := healthy()
		o.unread = []*diagnosis.Finding{noRule}
		Expect(judge{observation: o}.report().Verdict).To(Equal(Unknown))
	})

	It("leaves no control character of the cluster's in the report", func() {
		const hostile = "\x1b]0;title\a\u009b2J\u202e\n"
		o := healthy()
		o.entries[1].Path, o.entries[1].Owner = hostile, hostile
		o.dryRuns[0].err = failure("v", hostile)
		o.sightOf(0).chain = []*x509.Certificate{testCA.IssueFor("\x1b[31m").Certificate}
		text, err := json.Marshal(judge{observation: o}.report())
		Expect(err).NotTo(HaveOccurred())
		Expect(string(text)).To(And(ContainSubstring(`\\x1b]0;title`), Not(MatchRegexp(`[^\\]\\(u00|n)|[\x{9b}\x{202e}]`))))
	})
})
