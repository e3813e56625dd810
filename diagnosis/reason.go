package diagnosis

// Reason is a stable code for the cause of a failure. The same word appears in
// logs, as the reason of an Event, as a metric label and in the plugin's JSON.
type Reason string

// Faults of the serving certificate.
const (
	// CertificateMissing means that the files or the Secret are absent or empty.
	CertificateMissing Reason = "CertificateMissing"
	// CertificateInvalid means that the certificate or key cannot be read or used.
	CertificateInvalid Reason = "CertificateInvalid"
	// KeyMismatch means that the key belongs to another certificate.
	KeyMismatch Reason = "KeyMismatch"
	// CertificateExpired means that a certificate of the chain is past its dates.
	CertificateExpired Reason = "CertificateExpired"
	// CertificateNotYetValid means that a certificate of the chain starts later.
	CertificateNotYetValid Reason = "CertificateNotYetValid"
	// CertificateExpiring means that the leaf expires soon.
	CertificateExpiring Reason = "CertificateExpiring"
	// CAExpiring means that the CA which the caBundles rely on expires soon.
	CAExpiring Reason = "CAExpiring"
	// ClientCAMissing means that the file named by ClientCAName is not usable yet.
	ClientCAMissing Reason = "ClientCAMissing"
)

// Faults of the listener.
const (
	// NotStarted means that nothing has started the webhook server.
	NotStarted Reason = "NotStarted"
	// ListenerDown means that the webhook port does not accept TLS.
	ListenerDown Reason = "ListenerDown"
	// ListenerLoopback means that the server is bound where callers cannot reach it.
	ListenerLoopback Reason = "ListenerLoopback"
	// PortTaken means that another process holds the webhook port.
	PortTaken Reason = "PortTaken"
	// WrongCertificate means that the webhook port presents somebody else's certificate.
	WrongCertificate Reason = "WrongCertificate"
)

// Faults of the webhook entries and their trust.
const (
	// NoEntries means that no webhook entry or CRD conversion refers to the Service.
	NoEntries Reason = "NoEntries"
	// ConfigurationMissing means that a named configuration or CRD does not exist.
	ConfigurationMissing Reason = "ConfigurationMissing"
	// CABundleEmpty means that no CA has been injected into an entry.
	CABundleEmpty Reason = "CABundleEmpty"
	// CABundleInvalid means that a caBundle holds no parsable certificate.
	CABundleInvalid Reason = "CABundleInvalid"
	// UnknownAuthority means that a caBundle does not lead to the served chain.
	UnknownAuthority Reason = "UnknownAuthority"
	// WrongName means that the certificate lacks the name that the caller asks for.
	WrongName Reason = "WrongName"
	// PathNotRegistered means that an entry's path has no handler in the server.
	PathNotRegistered Reason = "PathNotRegistered"
	// SelfBlockingEntry means that an entry must admit the pods that serve it.
	SelfBlockingEntry Reason = "SelfBlockingEntry"
)

// Faults of the Service.
const (
	// ServiceMissing means that the Service does not exist.
	ServiceMissing Reason = "ServiceMissing"
	// ServiceUnsupported means that the Service is headless or an ExternalName.
	ServiceUnsupported Reason = "ServiceUnsupported"
	// ServicePortMissing means that the Service lacks the port that an entry calls.
	ServicePortMissing Reason = "ServicePortMissing"
	// TargetPortMismatch means that the Service forwards to another port than the server's.
	TargetPortMismatch Reason = "TargetPortMismatch"
	// PodNotSelected means that the Service's selector does not match the pod.
	PodNotSelected Reason = "PodNotSelected"
	// NoEndpoints means that the Service has no endpoint to send a call to.
	NoEndpoints Reason = "NoEndpoints"
	// ServicePinnedClosed means that the user set publishNotReadyAddresses to false.
	ServicePinnedClosed Reason = "ServicePinnedClosed"
	// ServicePatchRefused means that the API server rejected opening or releasing the Service.
	ServicePatchRefused Reason = "ServicePatchRefused"
	// ServiceLeftOpen means that the library's publishNotReadyAddresses outlived its limit.
	ServiceLeftOpen Reason = "ServiceLeftOpen"
	// ForeignEndpoint means that a pod of another workload is behind the Service.
	ForeignEndpoint Reason = "ForeignEndpoint"
	// PeerFailed means that a call failed while another pod was serving the Service.
	PeerFailed Reason = "PeerFailed"
)

// Ways in which a call to a webhook fails.
const (
	// ConnectionRefused means that the address rejected the connection.
	ConnectionRefused Reason = "ConnectionRefused"
	// Timeout means that no answer came in time.
	Timeout Reason = "Timeout"
	// NoRoute means that the network reported the address unreachable.
	NoRoute Reason = "NoRoute"
	// TLSHandshakeFailed means that the two sides could not agree on TLS.
	TLSHandshakeFailed Reason = "TLSHandshakeFailed"
	// ClientCertificateRequired means that the server demands a client certificate.
	ClientCertificateRequired Reason = "ClientCertificateRequired"
	// PathNotFound means that the server answered 404.
	PathNotFound Reason = "PathNotFound"
	// BadReview means that the reply is not one that the API server accepts.
	BadReview Reason = "BadReview"
	// CallFailed means that the call failed in a way that has no code of its own.
	CallFailed Reason = "CallFailed"
)

// Faults that only the canary sees.
const (
	// CanaryMissing means that the canary is demanded but its entry is not installed.
	CanaryMissing Reason = "CanaryMissing"
	// CanaryNotSelected means that the canary's rules or selectors skip the Service.
	CanaryNotSelected Reason = "CanaryNotSelected"
	// CanaryUnanswered means that the dry run came back without the mark.
	CanaryUnanswered Reason = "CanaryUnanswered"
	// APIServerCannotCall means that the API server reported its call as failed.
	APIServerCannotCall Reason = "APIServerCannotCall"
)

// Reasons that only the kubectl plugin gives.
const (
	// TargetMissing means that the target, or a manifest's kind or namespace, does not exist.
	TargetMissing Reason = "TargetMissing"
	// RolloutIncomplete means that pods behind the Service are still being replaced.
	RolloutIncomplete Reason = "RolloutIncomplete"
	// NotProved means that no call could be sent through the API server to the entry.
	NotProved Reason = "NotProved"
	// ManifestRejected means that a manifest was refused, but not for a failed call.
	ManifestRejected Reason = "ManifestRejected"
	// NotDenied means that a manifest was admitted although a refusal was demanded.
	NotDenied Reason = "NotDenied"
)

// Reasons that any stage can give.
const (
	// PermissionDenied means that an RBAC rule is missing.
	PermissionDenied Reason = "PermissionDenied"
	// APIUnavailable means that the API server could not be asked.
	APIUnavailable Reason = "APIUnavailable"
	// PodUnknown means that the process cannot tell which pod it runs in.
	PodUnknown Reason = "PodUnknown"
	// InvalidOption means that an option or environment variable has a bad value.
	InvalidOption Reason = "InvalidOption"
	// CheckFailed means that one of the user's own checkers fails.
	CheckFailed Reason = "CheckFailed"
	// Pending means that a stage has no result yet.
	Pending Reason = "Pending"
)
