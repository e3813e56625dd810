package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"
)

// List visits every object, holding one in memory at a time, and returns the
// resource version to watch from.
func List[W any](ctx context.Context, c *Client, q Query, visit func(*W)) (string, error) {
	for token := ""; ; {
		meta, err := listPage(ctx, c, q, token, visit)
		if token = meta.Continue; err != nil || token == "" {
			return meta.ResourceVersion, err
		}
	}
}

func (c *Client) collectionRequest(q Query) *rest.Request {
	request := c.request(http.MethodGet, q.collectionPath())
	if q.Name != "" {
		// RBAC matches resourceNames against this selector.
		request.Param("fieldSelector", fields.OneTermEqualSelector(metav1.ObjectNameField, q.Name).String())
	}
	return request
}

func listPage[W any](ctx context.Context, c *Client, q Query, token string, visit func(*W)) (metav1.ListMeta, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request := c.collectionRequest(q).Param("limit", strconv.Itoa(q.Resource.pageSize()))
	if token != "" {
		request.Param("continue", token)
	}
	body, err := request.Stream(ctx)
	if err != nil {
		return metav1.ListMeta{}, err
	}
	defer func() { _ = body.Close() }()
	meta, err := decodeList(json.NewDecoder(body), visit)
	if err != nil {
		return meta, fmt.Errorf("decoding a list of %s: %w", q, err)
	}
	return meta, nil
}

func decodeList[W any](decoder *json.Decoder, visit func(*W)) (meta metav1.ListMeta, err error) {
	if token, err := decoder.Token(); err != nil {
		return meta, err
	} else if token != json.Delim('{') {
		return meta, fmt.Errorf("it starts with %v, not with an object", token)
	}
	for decoder.More() {
		key, err := decoder.Token()
		if err != nil {
			return meta, err
		}
		switch key {
		case "metadata":
			err = decoder.Decode(&meta)
		case "items":
			err = decodeItems(decoder, visit)
		default:
			err = decoder.Decode(new(json.RawMessage))
		}
		if err != nil {
			return meta, err
		}
	}
	// A reply that was cut off lacks the closing brace.
	_, err = decoder.Token()
	return meta, err
}

func decodeItems[W any](decoder *json.Decoder, visit func(*W)) error {
	if token, err := decoder.Token(); err != nil || token == nil {
		return err
	}
	for decoder.More() {
		item := new(W)
		if err := decoder.Decode(item); err != nil {
			return err
		}
		visit(item)
	}
	_, err := decoder.Token()
	return err
}
