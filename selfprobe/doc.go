// Package selfprobe calls a webhook as the API server does, accepts only the
// replies that it accepts, and gives each failure a reason code.
//
// [Checker] is the entry point for a readiness check beside a stock server.
// [Handshake], [Admit] and [Convert] make one call each. Every call opens a new
// connection, so that it tests the route as it is now, and uses no proxy. Every
// error is a [diagnosis.Finding].
//
// [Classify] gives the same codes to the text of an API server's error.
package selfprobe
