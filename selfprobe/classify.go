package selfprobe

import (
	"regexp"
	"strings"
	"sync"

	"github.com/webhookready/webhookready/diagnosis"
)

type sign struct {
	reason  diagnosis.Reason
	pattern *regexp.Regexp
}

func signOf(reason diagnosis.Reason, patterns ...string) sign {
	return sign{reason, regexp.MustCompile(strings.Join(patterns, "|"))}
}

// signs are tried in order, the specific before the general. Each pattern has a
// space in it, so that it cannot match a name or a URL, whose query says "timeout".
var signs = sync.OnceValue(func() []sign {
	return []sign{
		signOf(diagnosis.NoEndpoints, "no endpoints available"),
		signOf(diagnosis.ServiceMissing, `service "[^"]*" not found`),
		signOf(diagnosis.ServicePortMissing, "no service port "),
		signOf(diagnosis.ServiceUnsupported, "unsupported service type", "cannot route to service with clusterip"),
		signOf(diagnosis.CABundleInvalid, "unable to load root certificates", "unable to parse bytes as pem block"),
		signOf(diagnosis.CertificateNotYetValid, `not yet valid: current time \S+ is before`),
		signOf(diagnosis.CertificateExpired, "certificate has expired"),
		signOf(diagnosis.WrongName, "certificate (is )?valid for", "not valid for any names", "legacy common name", "contain any ip sans"),
		signOf(diagnosis.UnknownAuthority, "unknown authority", "failed to load system roots"),
		signOf(diagnosis.CertificateInvalid, "x509: ", "failed to parse certificate"),
		// Older Go servers say "bad certificate" when they get none.
		signOf(diagnosis.ClientCertificateRequired, "certificate required", "tls: bad certificate"),
		signOf(diagnosis.ConnectionRefused, "connection refused", "actively refused"),
		signOf(diagnosis.NoRoute, "no route to host", "(network|host) is (unreachable|down)", "no such host",
			"connect: (operation not permitted|permission denied)", "address is not allowed", "no agent available", "proxyconnect tcp"),
		signOf(diagnosis.Timeout, "deadline exceeded", "(i/o|handshake) timeout", "timed out", "timeout (exceeded|awaiting)",
			"did not complete within", "canceled while waiting"),
		signOf(diagnosis.TLSHandshakeFailed, "tls: ", "protocol version not supported", "http response to https client"),
		signOf(diagnosis.PathNotFound, "could not find the requested resource", "404 page not found"),
		signOf(diagnosis.BadReview, "invalid webhook response", `expected (response\.uid|webhook response of)`, "no response provided",
			"undecodable patch", "unsupported patch type", "0-length response", "couldn't get version/kind", "cannot unmarshal ",
			"is registered for version", "unknown conversion", `response\.result\.status was`, `returned \d+ objects, expected`, "returned invalid "),
	}
})

// maxMessageLength is far beyond the part of an error that names its cause.
const maxMessageLength = 16 << 10

// Classify gives the reason for a failed call from the text of its error,
// whether that comes from the API server or from Go's own client. It returns
// [diagnosis.CallFailed] for a text that it does not know.
func Classify(message string) diagnosis.Reason {
	message = strings.ToLower(message[:min(len(message), maxMessageLength)])
	for _, sign := range signs() {
		if sign.pattern.MatchString(message) {
			return sign.reason
		}
	}
	return diagnosis.CallFailed
}
