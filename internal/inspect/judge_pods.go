package inspect

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/certchain"
	"github.com/webhookready/webhookready/internal/webhooks"
	"github.com/webhookready/webhookready/selfprobe"
)

const (
	pathFix = "register the webhook with the server, or correct the entry's path"
	// Issuers renew with a third of the lifetime left, so a fifth means that one has not.
	expiryShare   = 5
	maxExpiryLead = 30 * 24 * time.Hour
)

// survey counts the endpoints that get calls, and those that passed each test.
type survey struct {
	total, trusted, reached, served int
	// blind says why some could not be examined.
	blind []*diagnosis.Finding
}

// podFault is a fault of one endpoint.
type podFault struct {
	stage diagnosis.Stage
	*diagnosis.Finding
}

// judgePods examines every endpoint, since calls that pass may all have gone to the good ones.
func (j judge) judgePods(s *sheet, e entry) survey {
	b := j.backends[e.Service]
	all := b.behind(e.Port)
	live := routable(all)
	result := survey{total: len(live)}
	for _, endpoint := range live {
		if j.sights[socketOf(e, endpoint)].proxied() {
			result.reached++
		}
	}

	faults, sound := map[string]podFault{}, map[string]bool{}
	for _, endpoint := range all {
		if seen := j.sights[socketOf(e, endpoint)]; seen != nil {
			if fault := j.judgePod(e, endpoint, seen, result.reached > 0); fault.Finding != nil {
				faults[endpoint.Pod] = fault
			} else if len(seen.chain) > 0 {
				sound[workloadOf(b.pod(endpoint.Pod))] = true
			}
		}
	}
	for _, endpoint := range all {
		seen, gets := j.sights[socketOf(e, endpoint)], slices.Contains(live, endpoint)
		fault, faulty := faults[endpoint.Pod]
		switch {
		case faulty && gets:
			if len(sound) > 0 && !sound[workloadOf(b.pod(endpoint.Pod))] && fault.stage != diagnosis.StageAPIServer {
				s.add(Fault, diagnosis.StageService, foreign(e, endpoint, fault))
				continue
			}
			if fault.stage == diagnosis.StageListener {
				s.add(Fault, fault.stage, b.troubles[endpoint.Pod].explain(endpoint.Pod))
			}
			s.add(Fault, fault.stage, fault.Finding)
		case faulty && !endpoint.Terminating && fault.stage != diagnosis.StageAPIServer && len(seen.chain) > 0:
			// It gets no calls, but this may be why.
			s.add(severityIf(len(live) == 0, Fault), fault.stage, fault.Finding)
		case gets && seen != nil:
			j.credit(s, &result, e, seen)
		}
	}

	if result.trusted == 0 && len(faults) == 0 && j.calls[e.id()].proof == "" {
		s.add(Fault, diagnosis.StageTrust, unusableBundle(e))
	}
	of := func(n int) string { return fmt.Sprintf("%d of %s", n, count(result.total, "endpoint")) }
	if result.trusted > 0 {
		s.prove("the caBundle trusts the certificate of %s, seen by port-forward", of(result.trusted))
	}
	if result.served > 0 {
		s.prove("%s has a handler on %s", e.Path, of(result.served))
	}
	if result.reached > 0 {
		s.prove("the API server reaches the port of %s, seen by its pod proxy", of(result.reached))
	}
	return result
}

func (j judge) credit(s *sheet, result *survey, e entry, seen *sight) {
	if len(seen.chain) > 0 {
		result.trusted++
		s.add(Warning, diagnosis.StageCertificate, j.expiring(diagnosis.CertificateExpiring, seen.chain[0]))
		s.add(Warning, diagnosis.StageCertificate, j.expiring(diagnosis.CAExpiring, j.authority(e, seen.chain)))
	}
	if seen.served[e.Path] {
		result.served++
	}
	for _, blind := range []*diagnosis.Finding{seen.unforwarded, seen.unproxied} {
		if blind != nil && !slices.ContainsFunc(result.blind, func(f *diagnosis.Finding) bool { return f.Cause == blind.Cause }) {
			result.blind = append(result.blind, blind)
		}
	}
}

// judgePod returns the first fault of one endpoint, in the order of the proof.
// othersReached means that the pod proxy is known to work in this cluster.
func (j judge) judgePod(e entry, endpoint webhooks.Endpoint, seen *sight, othersReached bool) podFault {
	routed := len(j.witnesses[e.route()]) > 0
	name := fmt.Sprintf("pod %s", endpoint)
	forwarded, handshake := seen.unforwarded == nil, diagnosis.ReasonOf(seen.handshake)
	var proxy diagnosis.Reason
	if seen.proxy != nil {
		proxy = selfprobe.Classify(seen.proxy.Error())
	}

	switch {
	case handshake == diagnosis.ClientCertificateRequired || proxy == diagnosis.ClientCertificateRequired:
		// Only the API server's own call shows whether it has a certificate to give.
		if e.Kind == webhooks.Conversion || j.anyFailure(e) {
			return podFault{diagnosis.StageListener, &diagnosis.Finding{
				Reason: diagnosis.ClientCertificateRequired, Cause: name + " demands a client certificate", Evidence: "it rejects a TLS handshake without one",
				Fix: "give the API server one in its admission kubeconfig, or unset ClientCAName; conversion calls never carry one",
			}}
		}
		proxy = ""
	case seen.proxied():
		// Whatever the loopback says, something serves TLS on the pod's address.
	case forwarded && seen.handshake != nil && (seen.proxy != nil || !routed || len(j.backends[e.Service].behind(e.Port)) > 1):
		return podFault{diagnosis.StageListener, notListening(name, endpoint, seen, seen.handshake)}
	case !forwarded && (proxy == diagnosis.ConnectionRefused || proxy == diagnosis.TLSHandshakeFailed) && (!routed || othersReached):
		return podFault{diagnosis.StageListener, notListening(name, endpoint, seen, seen.proxy)}
	}

	if len(seen.chain) > 0 && (len(e.CABundle) > 0 || j.calls[e.id()].proof == "") {
		caller := certchain.Caller{Name: e.String(), ServerName: webhooks.ServerName(e.Service), Bundle: certchain.ParseBundle(e.CABundle)}
		if _, fault := certchain.Verify(seen.chain, caller, j.at); fault != nil {
			about := *fault
			about.Cause = name + ": " + fault.Cause
			if fault.Reason == diagnosis.CertificateExpired || fault.Reason == diagnosis.CertificateNotYetValid {
				return podFault{diagnosis.StageCertificate, &about}
			}
			return podFault{diagnosis.StageTrust, &about}
		}
	}
	if served, asked := seen.served[e.Path]; asked && !served && (j.calls[e.id()].proof == "" || j.servedElsewhere(e)) {
		return podFault{diagnosis.StageHandlers, &diagnosis.Finding{
			Reason: diagnosis.PathNotRegistered, Cause: fmt.Sprintf("%s has no handler at %s", name, e.Path),
			Evidence: "it answers 404 to both GET and POST", Fix: pathFix,
		}}
	}
	// If calls pass while the proxy reaches no pod at all, it is the proxy that does not work.
	if proxy != "" && (!routed || othersReached) {
		return unreachable(name, endpoint, seen, proxy)
	}
	return podFault{}
}

func (j judge) servedElsewhere(e entry) bool {
	return slices.ContainsFunc(j.backends[e.Service].behind(e.Port), func(endpoint webhooks.Endpoint) bool {
		seen := j.sights[socketOf(e, endpoint)]
		return seen != nil && seen.served[e.Path]
	})
}

func notListening(name string, endpoint webhooks.Endpoint, seen *sight, err error) *diagnosis.Finding {
	evidence := err.Error()
	if finding := new(diagnosis.Finding); errors.As(err, &finding) {
		evidence = finding.Evidence
	}
	switch {
	case seen.otherPort != 0:
		return &diagnosis.Finding{
			Reason:   diagnosis.TargetPortMismatch,
			Cause:    fmt.Sprintf("the Service forwards to port %d of %s, whose server listens on %d", endpoint.Port, name, seen.otherPort),
			Evidence: evidence, Fix: fmt.Sprintf("set the Service's targetPort to %d", seen.otherPort),
		}
	case selfprobe.Classify(evidence) == diagnosis.ConnectionRefused:
		return &diagnosis.Finding{
			Reason: diagnosis.ListenerDown, Cause: fmt.Sprintf("nothing listens on port %d of %s", endpoint.Port, name), Evidence: evidence,
			Fix: "make the Service's targetPort the server's port, and gate readiness on the listener; " +
				"if webhooks are off (ENABLE_WEBHOOKS=false), turn them on or remove the entries",
		}
	}
	return &diagnosis.Finding{
		Reason: diagnosis.TLSHandshakeFailed, Cause: fmt.Sprintf("port %d of %s does not complete a TLS handshake", endpoint.Port, name), Evidence: evidence,
		Fix: "check that the targetPort is the webhook's, that the server has a certificate, and that it allows TLS 1.2",
	}
}

func unreachable(name string, endpoint webhooks.Endpoint, seen *sight, reason diagnosis.Reason) podFault {
	const networkFix = "allow the control plane to reach that port, not only 443, in firewalls and NetworkPolicies"
	if reason == diagnosis.ConnectionRefused && len(seen.chain) > 0 {
		return podFault{diagnosis.StageListener, &diagnosis.Finding{
			Reason:   diagnosis.ListenerLoopback,
			Cause:    fmt.Sprintf("port %d of %s answers on its loopback, and is refused on its address", endpoint.Port, name),
			Evidence: seen.proxy.Error(), Fix: "bind all addresses (leave webhook.Options.Host empty); if it does, " + networkFix,
		}}
	}
	fix := networkFix + "; where it cannot route to pods use hostNetwork; check the konnectivity agents"
	if reason == diagnosis.TLSHandshakeFailed {
		fix = "allow TLS 1.2 and the default ciphers, and exempt the webhook port from a sidecar's mTLS"
	}
	return podFault{diagnosis.StageAPIServer, &diagnosis.Finding{
		Reason: diagnosis.APIServerCannotCall, Cause: fmt.Sprintf("the API server cannot reach %s at %s", name, endpoint.Address()),
		Evidence: seen.proxy.Error(), Fix: fix,
	}}
}

func foreign(e entry, endpoint webhooks.Endpoint, fault podFault) *diagnosis.Finding {
	return &diagnosis.Finding{
		Reason:   diagnosis.ForeignEndpoint,
		Cause:    fmt.Sprintf("Service %s also sends calls to pod %s, which belongs to another workload and cannot answer them", e.Service, endpoint),
		Evidence: fault.Cause + "; " + fault.Evidence, Fix: "narrow the Service's selector, or change that pod's labels",
	}
}

// unusableBundle needs no certificate to tell. No public CA signs a Service's name.
func unusableBundle(e entry) *diagnosis.Finding {
	const fix = "check the CA injector, such as cert-manager's cainjector and its annotation"
	if len(bytes.TrimSpace(e.CABundle)) == 0 {
		return &diagnosis.Finding{Reason: diagnosis.CABundleEmpty, Cause: fmt.Sprintf("%s has no caBundle", e), Fix: fix}
	}
	if !x509.NewCertPool().AppendCertsFromPEM(e.CABundle) {
		return &diagnosis.Finding{Reason: diagnosis.CABundleInvalid, Cause: fmt.Sprintf("the caBundle of %s holds no PEM certificate", e), Fix: fix}
	}
	return nil
}

// authority returns the longest-lived root that the chain leads to, or nil.
func (j judge) authority(e entry, chain []*x509.Certificate) (root *x509.Certificate) {
	paths, _ := certchain.Verify(chain, certchain.Caller{Bundle: certchain.ParseBundle(e.CABundle)}, j.at)
	for _, path := range paths {
		if last := path[len(path)-1]; len(path) > 1 && (root == nil || last.NotAfter.After(root.NotAfter)) {
			root = last
		}
	}
	return root
}

func (j judge) expiring(reason diagnosis.Reason, certificate *x509.Certificate) *diagnosis.Finding {
	if certificate == nil || certificate.NotAfter.Sub(j.at) > min(certificate.NotAfter.Sub(certificate.NotBefore)/expiryShare, maxExpiryLead) {
		return nil
	}
	finding := &diagnosis.Finding{
		Reason: reason, Cause: fmt.Sprintf("the certificate %s expires soon", certchain.Describe(certificate)),
		Evidence: "it is valid until " + certchain.Stamp(certificate.NotAfter), Fix: "renew it, and check why its issuer has not",
	}
	if reason == diagnosis.CAExpiring {
		finding.Fix = "add a new CA to every caBundle, then issue the serving certificate from it"
	}
	return finding
}
