package diagnosis

// Stage is one step of the proof that the API server can call a webhook.
type Stage string

const (
	// StageCertificate passes when a key pair is loaded and within its dates.
	StageCertificate Stage = "certificate"
	// StageListener passes when the pod accepts TLS on the webhook port.
	StageListener Stage = "listener"
	// StageTrust passes when every live caBundle trusts the served chain.
	StageTrust Stage = "trust"
	// StageHandlers passes when every configured path is registered.
	StageHandlers Stage = "handlers"
	// StageService passes when a call through the Service is answered.
	StageService Stage = "service"
	// StageAPIServer passes when the API server's own call is answered.
	StageAPIServer Stage = "apiserver"
)

// Stages returns every stage, in the order of the proof.
func Stages() []Stage {
	return []Stage{StageCertificate, StageListener, StageTrust, StageHandlers, StageService, StageAPIServer}
}
