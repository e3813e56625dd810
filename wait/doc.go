// Package wait blocks until the API server can call an operator's webhooks.
// It is `kubectl webhookready wait` as a function, for end-to-end suites.
//
// [For] works with any operator, from outside the cluster, and stores nothing:
// it reads objects, looks at pods through the API server, and sends dry runs.
package wait
