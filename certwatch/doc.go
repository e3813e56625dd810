// Package certwatch gets, reloads and judges a webhook server's certificate.
//
// [New] returns a [Watcher]. Give its ConfigureTLS to the server as the last of
// its TLSOpts, run its Start, and use its Check as a readiness check. Unlike
// controller-runtime's certwatcher, it waits for a certificate that is late,
// notices a change to the chain alone, judges dates, and can read a Secret
// through the API instead of waiting for kubelet to refresh a volume.
//
// A Watcher remembers the last few key pairs. Told the live caBundles by
// [Watcher.SetTrust], it serves the newest pair that they trust, so that a new
// certificate is not presented before the API server would accept it. Package
// readiness does that for you.
//
// A running Watcher exports webhookready_certificate_expiry_seconds, and counts
// its reads in the stock watcher's two metrics.
package certwatch
