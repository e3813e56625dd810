package selfprobe_test

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/selfprobe"
)

// These need a network that fails. The texts that loopback can produce come from a real API server, in apiserver_test.go.
var _ = DescribeTable("Classify",
	func(cause string, reason diagnosis.Reason) {
		Expect(selfprobe.Classify(`Internal error occurred: failed calling webhook "timeout.tls.example.com": failed to call webhook: ` +
			`Post "https://hook.operators.svc:443/validate?timeout=10s": ` + cause)).To(Equal(reason))
	},
	EntryDescription("reads %q as %s"),
	Entry(nil, `context deadline exceeded`, diagnosis.Timeout),
	Entry(nil, `dial tcp 192.0.2.1:443: i/o timeout`, diagnosis.Timeout),
	Entry(nil, `dial tcp 192.0.2.1:443: connect: connection timed out`, diagnosis.Timeout),
	Entry(nil, `net/http: TLS handshake timeout`, diagnosis.Timeout),
	Entry(nil, `net/http: request canceled while waiting for connection (Client.Timeout exceeded while awaiting headers)`, diagnosis.Timeout),
	Entry(nil, `dial tcp 192.0.2.1:443: connect: no route to host`, diagnosis.NoRoute),
	Entry(nil, `dial tcp [2001:db8::1]:443: connect: network is unreachable`, diagnosis.NoRoute),
	Entry(nil, `dial tcp 192.0.2.1:443: connect: operation not permitted`, diagnosis.NoRoute),
	Entry(nil, `Address is not allowed`, diagnosis.NoRoute),
	Entry(nil, `No agent available`, diagnosis.NoRoute),
	Entry(nil, `no endpoints available for service "hook"`, diagnosis.NoEndpoints),
	Entry(nil, `unsupported service type "ExternalName"`, diagnosis.ServiceUnsupported),
	Entry(nil, `remote error: tls: protocol version not supported`, diagnosis.TLSHandshakeFailed),
	Entry(nil, `remote error: tls: certificate required`, diagnosis.ClientCertificateRequired),
	Entry(nil, `tls: failed to verify certificate: x509: certificate is not valid for any names, but wanted to match hook.operators.svc`, diagnosis.WrongName),
	Entry(nil, `tls: failed to verify certificate: x509: certificate specifies an incompatible key usage`, diagnosis.CertificateInvalid),
	Entry(nil, `EOF`, diagnosis.CallFailed),
)
