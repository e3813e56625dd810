package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
)

// minWatchTime is how long the API server is asked to keep a watch, before jitter.
const minWatchTime = 5 * time.Minute

// watchFrom calls opened once the API server accepts the watch, then visit for
// each event. It returns nil when the API server ends the watch in good order.
func watchFrom[W any](ctx context.Context, c *Client, q Query, version string, opened func(), visit func(watch.EventType, *W)) error {
	lifetime := wait.Jitter(minWatchTime, 1)
	ctx, cancel := context.WithTimeout(ctx, lifetime+requestTimeout)
	defer cancel()
	unanswered := time.AfterFunc(requestTimeout, cancel)
	body, err := c.collectionRequest(q).Param("watch", "true").Param("allowWatchBookmarks", "true").
		Param("resourceVersion", version).Param("timeoutSeconds", strconv.Itoa(int(lifetime.Seconds()))).Stream(ctx)
	unanswered.Stop()
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	opened()

	for decoder := json.NewDecoder(body); ; {
		var event struct {
			Type   watch.EventType `json:"type"`
			Object json.RawMessage `json:"object"`
		}
		if err := decoder.Decode(&event); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("reading the watch on %s: %w", q, err)
		}
		if event.Type == watch.Error {
			var status metav1.Status
			return errors.Join(json.Unmarshal(event.Object, &status), &apierrors.StatusError{ErrStatus: status})
		}
		object := new(W)
		if err := json.Unmarshal(event.Object, object); err != nil {
			return fmt.Errorf("decoding an event for %s: %w", q, err)
		}
		visit(event.Type, object)
	}
}
