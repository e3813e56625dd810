// Package envtest tests an operator's webhooks, and its readiness, against a
// real API server. It needs no root and no container runtime.
//
// # With controller-runtime's envtest
//
// [WaitForWebhooks] returns once every webhook of a stock Environment answers,
// or names the paths that have no handler.
//
// # With Services that route
//
// Stock envtest rewrites each Service reference into a URL, so nothing between
// the API server and a pod gets tested. [Start] gives an [Environment] in which
// the references stay. [Environment.Install] applies an operator's manifests,
// and [Operator.StartPod] runs its manager in this process as a pod: under its
// own ServiceAccount, with its /readyz driving the Service's endpoints. Each
// [Path] to the Service can lag, refuse or drop, and a [Pod] can be deleted,
// killed, restarted or cut off from the API server.
//
// [Manifests.In] makes independent copies of an operator, so that specs can
// share one API server and run at the same time.
//
// # Matchers
//
// [BeReady] and [HaveReason] are for Gomega. The rest works with any framework.
package envtest
