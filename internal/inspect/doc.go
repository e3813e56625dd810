// Package inspect finds out, from outside a cluster, whether its API server
// can call an operator's webhooks. It needs no help from the operator and
// stores nothing: every write that it sends is a dry run.
//
// An [Inspector] does the I/O and fills an observation. The judge turns that
// into a [Result], as a pure function.
package inspect
