package kube

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
)

// pollsPerWatchAttempt lets a polled object notice that watching was allowed since.
const pollsPerWatchAttempt = 10

// follower feeds a Mirror from the API server.
type follower[W, T any, P Object[W]] struct {
	client  *Client
	query   Query
	project func(*W) (T, bool)
	mirror  *Mirror[T]
	getOnly bool

	// version is where the next watch resumes; empty means list first.
	version   string
	pollsLeft int
}

func (f *follower[W, T, P]) follow(ctx context.Context) {
	for retry := (backoff{}); ctx.Err() == nil; {
		began := time.Now()
		polled, err := f.read(ctx)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			verbs := []Verb{VerbList, VerbWatch}
			if f.getOnly || (polled && f.query.Resource != Secrets) {
				verbs = []Verb{VerbGet}
			}
			f.mirror.setFault(Explain(err, f.query, verbs...))
		} else if time.Since(began) > lastRetry {
			retry = backoff{}
		}
		switch idle := f.client.idle.Load(); {
		case idle && polled && err == nil:
			pause(ctx, idleRetry, f.mirror.refresh)
		case idle && apierrors.IsForbidden(err): // An API server that is starting says so too, for a moment.
			pause(ctx, retry.next(idleRetry), f.mirror.refresh)
		default:
			pause(ctx, retry.next(lastRetry), f.mirror.refresh)
		}
	}
}

// read runs one watch to its end, or one poll.
func (f *follower[W, T, P]) read(ctx context.Context) (polled bool, err error) {
	if !f.getOnly && f.pollsLeft == 0 {
		err := f.listAndWatch(ctx)
		if f.query.Name == "" || !apierrors.IsForbidden(err) {
			return false, err
		}
		f.version, f.pollsLeft = "", pollsPerWatchAttempt
	}
	err = f.poll(ctx)
	if f.pollsLeft--; apierrors.IsForbidden(err) {
		f.pollsLeft = 0
	}
	return true, err
}

func (f *follower[W, T, P]) keep(byName map[string]T, object *W) {
	if item, wanted := f.project(object); wanted {
		byName[P(object).GetName()] = item
	}
}

func (f *follower[W, T, P]) poll(ctx context.Context) error {
	byName := map[string]T{}
	if object, err := Get[W](ctx, f.client, f.query); err == nil {
		f.keep(byName, object)
	} else if !apierrors.IsNotFound(err) {
		return err
	}
	f.mirror.replace(byName, true)
	return nil
}

func (f *follower[W, T, P]) listAndWatch(ctx context.Context) error {
	if f.version == "" {
		byName := map[string]T{}
		version, err := List(ctx, f.client, f.query, func(object *W) { f.keep(byName, object) })
		if err != nil {
			return err
		}
		f.version = version
		f.mirror.replace(byName, false)
	}
	err := watchFrom(ctx, f.client, f.query, f.version, func() { f.mirror.setFault(nil) }, f.apply)
	if cannotResume(err) {
		f.version = ""
		return nil
	}
	return err
}

func (f *follower[W, T, P]) apply(event watch.EventType, object *W) {
	f.version = P(object).GetResourceVersion()
	if event != watch.Bookmark {
		item, wanted := f.project(object)
		f.mirror.set(P(object).GetName(), item, wanted && event != watch.Deleted)
	}
}

// cannotResume covers a compacted history, and an etcd restored to an earlier one.
func cannotResume(err error) bool {
	var status *apierrors.StatusError
	return errors.As(err, &status) && (apierrors.IsResourceExpired(status) || apierrors.IsGone(status) ||
		apierrors.HasStatusCause(status, "ResourceVersionTooLarge"))
}
