// Package kube is the library's own small, uncached view of the API server.
//
// It streams JSON into types that hold only the fields wanted, because an
// informer would decode every CRD's schema, and it retries sooner than a
// reflector, because a pod's readiness waits on it.
package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
)

// FieldManager owns whatever the library writes. Pods of different releases
// clean up after each other by it, so it never changes.
const FieldManager = "webhookready"

const (
	// requestTimeout bounds every request but a watch or a patch.
	requestTimeout = 10 * time.Second
	// patchTimeout outlasts the API server's own 34 s: a patch may have to wait
	// for a webhook that hangs to fail open.
	patchTimeout = 40 * time.Second
)

// Client talks to one API server.
type Client struct {
	rest *rest.RESTClient
	// connections are this client's alone: a dialer of its own keeps it out of client-go's shared transports.
	connections *connrotation.Dialer
	idle        atomic.Bool
}

// NewClient makes no request.
func NewClient(config *rest.Config) (*Client, error) {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})

	config = rest.CopyConfig(config)
	config.ContentConfig = rest.ContentConfig{
		ContentType:          runtime.ContentTypeJSON,
		NegotiatedSerializer: serializer.NewCodecFactory(scheme).WithoutConversion(),
	}
	config.UserAgent = FieldManager
	config.Timeout = 0 // It would cut watches short.
	// Callers pace themselves, and must not spend the manager's budget.
	config.RateLimiter, config.QPS = nil, -1
	config.WarningHandler, config.WarningHandlerWithContext = nil, rest.NoWarnings{}

	if config.Dial == nil {
		config.Dial = (&net.Dialer{Timeout: requestTimeout}).DialContext
	}
	connections := connrotation.NewDialer(config.Dial)
	config.Dial = connections.DialContext

	restClient, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("building an API client: %w", err)
	}
	return &Client{rest: restClient, connections: connections}, nil
}

// Idle slows down polls and forbidden requests, once nothing waits for them.
func (c *Client) Idle() { c.idle.Store(true) }

// Close drops the connections.
func (c *Client) Close() { c.connections.CloseAll() }

func (c *Client) request(verb, path string) *rest.Request {
	return c.rest.Verb(verb).AbsPath(path).MaxRetries(0)
}

// Get reads one object.
func Get[W any](ctx context.Context, c *Client, q Query) (*W, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	body, err := c.request(http.MethodGet, q.objectPath()).Stream(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	object := new(W)
	if err := json.NewDecoder(body).Decode(object); err != nil {
		return nil, fmt.Errorf("decoding %s: %w", q, err)
	}
	return object, nil
}

// Create posts an object to the collection.
func (c *Client) Create(ctx context.Context, q Query, object runtime.Object) error {
	body, err := json.Marshal(object)
	if err != nil {
		return fmt.Errorf("encoding %s: %w", q, err)
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return c.request(http.MethodPost, q.collectionPath()).
		SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body).Do(ctx).Error()
}

// Patch is a change to one object. An apply is never forced.
type Patch struct {
	Type   types.PatchType
	Body   []byte
	DryRun bool
}

// Patch returns the API server's warnings even when it returns an error.
func (c *Client) Patch(ctx context.Context, q Query, patch Patch) (warnings []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, patchTimeout)
	defer cancel()
	request := c.request(http.MethodPatch, q.objectPath()).
		SetHeader("Content-Type", string(patch.Type)).Param("fieldManager", FieldManager).Body(patch.Body)
	if patch.DryRun {
		request.Param("dryRun", metav1.DryRunAll)
	}
	result := request.Do(ctx)
	for _, warning := range result.Warnings() {
		warnings = append(warnings, warning.Text)
	}
	return warnings, result.Error()
}
