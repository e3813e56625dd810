package wait

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"k8s.io/client-go/rest"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/inspect"
	"github.com/webhookready/webhookready/internal/manifest"
)

// Options change how [For] proves a call. The zero value uses the canary where
// there is one, and dry runs of its own for the other entries.
type Options struct {
	// Namespace is that of the target, and of manifests that name none. The
	// default is "default".
	Namespace string
	// Manifests is YAML or JSON, in any number of documents, to dry-run instead.
	Manifests []byte
	// ExpectDenied demands that a webhook of the target refuses each manifest.
	// Nothing else can prove an entry whose failurePolicy is Ignore.
	ExpectDenied bool
	// Calls is how many calls in a row must pass. The default is 3.
	Calls int
	// NoProbes sends no dry run but the canary's and those of Manifests.
	NoProbes bool
	// AcceptInferred settles for the API server reaching every pod, where no
	// call through the Service can be seen. It can miss a Service that lags.
	AcceptInferred bool
}

// For returns nil once the target's rollout is complete and calls through the
// API server pass. The target need not exist yet. It is deployment/NAME,
// service/NAME, mutatingwebhookconfiguration/NAME,
// validatingwebhookconfiguration/NAME or crd/NAME.
//
// It gives up when ctx ends, and then the error wraps ctx's too, or after 10
// seconds in which only the caller could have helped, as with a missing
// permission. The error holds a [*diagnosis.Finding] for each obstacle.
func For(ctx context.Context, config *rest.Config, target string, options Options) error {
	inspector, err := newInspector(config, target, options)
	if err != nil {
		return &diagnosis.Finding{Reason: diagnosis.InvalidOption, Cause: err.Error(), Err: err}
	}
	defer inspector.Close()
	report := inspector.Wait(ctx)
	if report.Verdict == inspect.Callable {
		return nil
	}
	return fmt.Errorf("waiting for the webhooks of %s: %w", report.Target, errors.Join(report.Err(), ctx.Err()))
}

func newInspector(config *rest.Config, target string, options Options) (*inspect.Inspector, error) {
	if config == nil {
		return nil, errors.New("the rest.Config is nil")
	}
	if target == "" {
		return nil, errors.New("the target is empty; name one, such as deployment/NAME")
	}
	wanted := inspect.Options{
		Namespace: options.Namespace, ExpectDenied: options.ExpectDenied, Calls: options.Calls,
		NoProbes: options.NoProbes, AcceptInferred: options.AcceptInferred, FromGo: true,
	}
	var err error
	if wanted.Target, err = inspect.ParseTarget(target); err != nil {
		return nil, err
	}
	if options.Manifests != nil {
		if wanted.Manifests, err = manifest.Read(bytes.NewReader(options.Manifests)); err != nil {
			return nil, fmt.Errorf("reading the manifests: %w", err)
		}
	}
	return inspect.New(config, wanted)
}
