// Package readiness makes a pod Ready only when the API server can call its webhooks.
//
// Use [NewServer] in place of webhook.NewServer, add [Server.Check] as a readiness
// check, and start the manager with [Server.DrainContext]:
//
//	srv := readiness.NewServer(webhook.Options{CertDir: dir}, readiness.Options{})
//	mgr, err := ctrl.NewManager(cfg, ctrl.Options{WebhookServer: srv})
//	err = mgr.AddReadyzCheck("webhook", srv.Check)
//	err = mgr.Start(srv.DrainContext(ctrl.SetupSignalHandler()))
//
// # The proof
//
// The server proves the stages of [diagnosis.Stages] in turn: its certificate,
// its listener, the trust of the live caBundles, its handlers, a call through
// its Service and, if the canary entry is installed, a call by the API server.
// While no pod serves the Service, it sets publishNotReadyAddresses on it for
// as long as the proof takes.
//
// # Never worse than stock
//
// Only a bad certificate, a dead listener or a certificate that no caBundle
// trusts keeps a pod unready for good. Any other fault delays it for a bounded
// time, after which it is Ready with a warning. Once it has been Ready, only a
// dead listener or an expired certificate makes it unready.
//
// Each fault is logged, recorded as an Event on the pod, exported as a metric
// and available from [Server.Status].
package readiness
