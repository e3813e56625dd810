// Package diagnosis is the vocabulary that the library and the kubectl plugin
// share: the stages of the proof, the reason codes, and [Finding], the error
// that carries a cause, its evidence and its fix.
//
// Branch on [ReasonOf], never on the text of an error. Stage names and reason
// codes are stable; the wording of a finding is not.
package diagnosis
