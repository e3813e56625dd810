package envtest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"

	gomegatypes "github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/plaintext"
)

// maxEventLength is above what the API server lets an Event's message be.
const maxEventLength = 8192

// These describe readiness.Server and readiness.Status, whose own tests import this package.
type (
	checker interface{ Check(*http.Request) error }
	status  interface{ Findings() []*diagnosis.Finding }
)

// BeReady succeeds for a [*Pod] or *corev1.Pod that is Ready, a readiness.Status
// that is Ready, and a *readiness.Server or *certwatch.Watcher whose Check passes.
// A failure shows the reasons.
//
//	Eventually(pod).Should(envtest.BeReady())
func BeReady() gomegatypes.GomegaMatcher {
	return &matcher{expectation: "be Ready", match: func(seen observation) (bool, error) {
		if seen.ready == nil {
			return false, fmt.Errorf("%s has no readiness: BeReady wants a pod, a readiness.Status or something with a Check method", seen.subject)
		}
		return *seen.ready, nil
	}}
}

// HaveReason succeeds if the reason is among the findings of a readiness.Status,
// in an error's tree, in the error of something's Check method, or among the
// Events of a [*Pod]. Events stay, so a pod also has the reasons that it once had.
//
//	Eventually(pod).Should(envtest.HaveReason(diagnosis.UnknownAuthority))
func HaveReason(reason diagnosis.Reason) gomegatypes.GomegaMatcher {
	return &matcher{expectation: "have the reason " + string(reason), match: func(seen observation) (bool, error) {
		if reason == "" {
			return false, errors.New("HaveReason needs a reason")
		}
		found, err := seen.findings()
		return slices.ContainsFunc(found, func(f finding) bool { return f.reason == reason }), err
	}}
}

type finding struct {
	reason diagnosis.Reason
	text   string
}

// observation is what the matchers can tell of a value.
type observation struct {
	subject  string
	ready    *bool
	findings func() ([]finding, error)
}

func observe(actual any) (observation, error) {
	seen := observation{subject: fmt.Sprintf("%T", actual)}
	var found []finding
	seen.findings = func() ([]finding, error) { return found, nil }
	value := reflect.ValueOf(actual)
	if value.Kind() == reflect.Pointer && value.IsNil() {
		if _, isError := actual.(error); !isError {
			return seen, fmt.Errorf("got a nil %T", actual)
		}
		actual = nil
	}
	switch actual := actual.(type) {
	case nil:
	case *Pod:
		ready := actual.Ready()
		seen.subject, seen.ready, seen.findings = fmt.Sprintf("pod %s (%s)", actual, actual.condition()), &ready, actual.events
	case *corev1.Pod:
		ready := hasReadyCondition(actual)
		seen.subject, seen.ready = fmt.Sprintf("pod %s/%s", actual.Namespace, actual.Name), &ready
		seen.findings = func() ([]finding, error) {
			return nil, errors.New("a *corev1.Pod does not carry its Events")
		}
	case checker:
		request, _ := http.NewRequest(http.MethodGet, "/readyz", nil) // Constants cannot fail.
		err := actual.Check(request)
		ready := err == nil
		seen.ready, found = &ready, findingsIn(err)
	case status:
		for _, f := range actual.Findings() {
			found = append(found, findingsIn(f)...)
		}
		if value = reflect.Indirect(value); value.Kind() == reflect.Struct && value.FieldByName("Ready").Kind() == reflect.Bool {
			ready := value.FieldByName("Ready").Bool()
			seen.ready = &ready
		}
	case error:
		found = findingsIn(actual)
	default:
		return seen, fmt.Errorf("want a pod, a readiness.Status, an error or something with a Check method, got %T", actual)
	}
	return seen, nil
}

// findingsIn returns err and every error that it wraps.
func findingsIn(err error) []finding {
	if err == nil {
		return nil
	}
	found := []finding{{text: err.Error()}}
	if f, ok := err.(*diagnosis.Finding); ok { //nolint:errorlint // This is the walk.
		found[0].reason = f.Reason
	}
	switch err := err.(type) { //nolint:errorlint // This is the walk.
	case interface{ Unwrap() error }:
		found = append(found, findingsIn(err.Unwrap())...)
	case interface{ Unwrap() []error }:
		for _, wrapped := range err.Unwrap() {
			found = append(found, findingsIn(wrapped)...)
		}
	}
	return found
}

func (p *Pod) events() ([]finding, error) {
	ctx, cancel := context.WithTimeout(p.env.tasks.ctx, settleTimeout)
	defer cancel()
	events, err := p.env.clientset.CoreV1().Events(p.name.Namespace).List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("involvedObject.name", p.name.Name).String(),
	})
	if err != nil {
		return nil, fmt.Errorf("listing the Events of pod %s: %w", p, err)
	}
	found := make([]finding, len(events.Items))
	for i, event := range events.Items {
		found[i] = finding{diagnosis.Reason(event.Reason), plaintext.Line("Event "+event.Reason+": "+event.Message, maxEventLength)}
	}
	return found, nil
}

type matcher struct {
	expectation string
	match       func(observation) (bool, error)
	seen        observation
}

func (m *matcher) Match(actual any) (success bool, err error) {
	if m.seen, err = observe(actual); err != nil {
		return false, err
	}
	return m.match(m.seen)
}

func (m *matcher) FailureMessage(any) string { return m.message("to") }

func (m *matcher) NegatedFailureMessage(any) string { return m.message("not to") }

func (m *matcher) message(to string) string {
	message := fmt.Sprintf("Expected %s %s %s", m.seen.subject, to, m.expectation)
	if m.seen.findings == nil {
		return message
	}
	found, _ := m.seen.findings()
	for _, f := range found {
		if !strings.Contains(message, f.text) { // A wrapper repeats what it wraps.
			message += "\n    " + f.text
		}
	}
	return message
}
