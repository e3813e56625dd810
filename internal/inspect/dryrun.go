package inspect

import (
	"context"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/canary"
	"github.com/webhookready/webhookready/internal/kube"
	"github.com/webhookready/webhookready/internal/webhooks"
)

// maxExisting bounds the search for an object to write back unchanged.
const maxExisting = 50

// call makes the API server call the entries: through the user's manifests if
// there are any, and otherwise through the canaries and probes of its own.
func (in *Inspector) call(ctx context.Context, o *observation) {
	if len(in.options.Manifests) > 0 {
		in.sendManifests(ctx, o)
		return
	}
	together(func() { o.canaries = in.callCanaries(ctx, o) }, func() {
		if !in.options.NoProbes {
			in.sendProbes(ctx, o)
		}
	})
}

// callAgain repeats the calls that counted, and reports whether none failed.
func (in *Inspector) callAgain(ctx context.Context, o *observation) (passed bool) {
	runs := slices.Clone(o.dryRuns)
	var counted []*dryRun
	for i, d := range runs {
		if d.manifest || slices.ContainsFunc(o.entries, func(e entry) bool { return o.outcome(e, d) != silent || o.routeFailed(e, d) }) {
			counted = append(counted, &runs[i])
		}
	}
	canaries := o.canaries
	together(func() { in.sendAll(ctx, counted) }, func() {
		if len(canaries) > 0 {
			canaries = in.callCanaries(ctx, o)
		}
	})
	if ctx.Err() != nil {
		return false
	}
	o.dryRuns, o.canaries = runs, canaries
	return !in.failing(o)
}

// failing reports whether a call failed in a way that time may cure.
func (in *Inspector) failing(o *observation) bool {
	for _, call := range o.canaries {
		if call.failed() {
			return true
		}
	}
	return slices.ContainsFunc(o.dryRuns, func(d dryRun) bool {
		return d.manifest && !in.satisfied(d.err) || slices.ContainsFunc(o.entries, func(e entry) bool { return o.outcome(e, d) == failed || o.routeFailed(e, d) })
	})
}

func (in *Inspector) satisfied(err error) bool {
	return !callFailed(err) && (!in.options.ExpectDenied || !admitted(err))
}

func (c canaryCall) failed() bool {
	return c.fault != nil && (c.fault.Reason == diagnosis.APIServerCannotCall || c.fault.Reason == diagnosis.CanaryUnanswered && c.fault.Err == nil)
}

func (in *Inspector) callCanaries(ctx context.Context, o *observation) map[entryID]canaryCall {
	var lock sync.Mutex
	calls := map[entryID]canaryCall{}
	inParallel(o.entries, func(e entry) {
		if !e.IsCanary() {
			return
		}
		service := o.backends[e.Service].service
		if service == nil {
			service = &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: e.Service.Namespace, Name: e.Service.Name}}
		}
		call := canaryCall{fault: canary.NotSelected(e.Entry)}
		if match := canary.Matches(e.Entry, service, o.namespace(e.Service.Namespace)); match != webhooks.Never {
			call = hedge(ctx, in.hedging, func(ctx context.Context) canaryCall {
				answer, fault := canary.Call(ctx, in.kube, e.Entry, service)
				return canaryCall{pod: answer.Pod, fault: fault}
			}, func(call canaryCall) bool { return call.fault == nil })
			if match == webhooks.Maybe && call.fault != nil && call.fault.Reason == diagnosis.CanaryUnanswered {
				call.fault = canary.NotSelected(e.Entry)
			}
		}
		lock.Lock()
		defer lock.Unlock()
		calls[e.id()] = call
	})
	return calls
}

// sendProbes goes in waves, since one dry run often settles many entries.
func (in *Inspector) sendProbes(ctx context.Context, o *observation) {
	plans := make([][]request, len(o.entries))
	for i, e := range o.entries {
		plans[i] = o.plan(e, in.options.Namespace)
	}
	sent := map[string]bool{}
	existing := map[schema.GroupResource][]metav1.PartialObjectMetadata{}
	for wave := 0; wave < maxProbes && ctx.Err() == nil; wave++ {
		var due []int
		for i, e := range o.entries {
			if wave < len(plans[i]) && !o.settled(e) {
				due = append(due, i)
			}
		}
		var unlisted []resource
		for _, i := range due {
			probe := plans[i][wave]
			if _, listed := existing[probe.resource.GroupResource()]; probe.operation == update && !listed {
				existing[probe.resource.GroupResource()], unlisted = nil, append(unlisted, o.stored(probe.resource))
			}
		}
		var lock sync.Mutex
		inParallel(unlisted, func(r resource) {
			objects := in.listSome(ctx, r)
			lock.Lock()
			defer lock.Unlock()
			existing[r.GroupResource()] = objects
		})

		var batch []*dryRun
		for _, i := range due {
			probe := plans[i][wave]
			if probe.operation == update && !o.adopt(o.entries[i], &probe, existing[probe.resource.GroupResource()]) {
				continue
			}
			if key := fmt.Sprint(probe.resource.GroupVersionResource, probe.operation, probe.namespace, "/", probe.name, probe.labels); !sent[key] {
				sent[key], batch = true, append(batch, &dryRun{request: probe, body: probe.body()})
			}
		}
		in.sendAll(ctx, batch)
		for _, d := range batch {
			o.dryRuns = append(o.dryRuns, *d)
		}
	}
}

// stored returns the version that can be listed while conversion is down.
func (o *observation) stored(r resource) resource {
	for _, other := range o.resources {
		if other.GroupResource() == r.GroupResource() && !other.converted {
			return other
		}
	}
	return r
}

// adopt aims an update at the first of the objects for which the entry is called.
func (o *observation) adopt(e entry, probe *request, objects []metav1.PartialObjectMetadata) bool {
	for _, object := range objects {
		probe.namespace, probe.name, probe.labels = object.Namespace, object.Name, object.Labels
		if object.DeletionTimestamp == nil && o.match(e, *probe) != webhooks.Never {
			return true
		}
	}
	return false
}

func (in *Inspector) listSome(ctx context.Context, r resource) []metav1.PartialObjectMetadata {
	// A list hangs while the cache of a CRD waits for its conversion webhook.
	ctx, cancel := context.WithTimeout(ctx, listPatience)
	defer cancel()
	client, some := in.metadata.Resource(r.GroupVersionResource), metav1.ListOptions{Limit: maxExisting}
	list, err := client.List(ctx, some)
	if apierrors.IsForbidden(err) && r.namespaced {
		list, err = client.Namespace(in.options.Namespace).List(ctx, some)
	}
	if err != nil {
		return nil
	}
	return list.Items
}

func apiPath(version schema.GroupVersion) string {
	if version.Group == corev1.GroupName {
		return "/api/" + version.Version
	}
	return "/apis/" + version.String()
}

func (in *Inspector) sendAll(ctx context.Context, batch []*dryRun) {
	inParallel(batch, func(d *dryRun) {
		d.err = hedge(ctx, in.hedging, func(ctx context.Context) error { return in.send(ctx, *d) },
			func(err error) bool { return !unanswered(err) && in.satisfied(err) })
	})
}

// send is the package's only write besides the canary's, and always a dry run.
func (in *Inspector) send(ctx context.Context, d dryRun) error {
	dry := func(write *rest.Request) error {
		return write.AbsPath(apiPath(d.resource.GroupVersion())).NamespaceIfScoped(d.namespace, d.resource.namespaced).
			Resource(d.resource.Resource).Param("dryRun", metav1.DryRunAll).Param("fieldManager", kube.FieldManager).
			MaxRetries(0).Body(d.body).Do(ctx).Error()
	}
	if d.operation == update {
		return dry(in.rest.Patch(types.MergePatchType).Name(d.name))
	}
	if d.madeUp() && d.resource.crd != "" {
		// The API server holds a POST for 2 s while the CRD is new, but not an apply that creates.
		if err := dry(in.rest.Patch(types.ApplyPatchType).Name(d.objectName())); !kube.DeniedByRBAC(err) {
			return err
		}
	}
	return dry(in.rest.Post().SetHeader("Content-Type", runtime.ContentTypeJSON))
}
