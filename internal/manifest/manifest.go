// Package manifest reads Kubernetes objects from files as people save them.
package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/api/validation/path"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"
)

const (
	// MaxSize is the most that Read accepts, in bytes.
	MaxSize = 16 << 20
	// MaxObjects is the most objects that Read accepts.
	MaxObjects = 500

	sniffLength = 4096
)

// YAML takes a lone CR for a line break. The splitter of documents does not, and would lose all but the first.
var lineBreaks = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Read returns the objects of a YAML or JSON stream, with Lists flattened and
// without the fields that only the API server may set.
func Read(r io.Reader) ([]*unstructured.Unstructured, error) {
	raw, err := io.ReadAll(io.LimitReader(r, MaxSize+1))
	if err != nil {
		return nil, err
	}
	if len(raw) > MaxSize {
		return nil, fmt.Errorf("it is larger than %d MiB", MaxSize>>20)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	if err != nil {
		return nil, err
	}
	var objects []*unstructured.Unstructured
	decoder := yaml.NewYAMLOrJSONDecoder(strings.NewReader(lineBreaks.Replace(string(text))), sniffLength)
	for number := 1; ; number++ {
		var document json.RawMessage
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			objects, err = appendObjects(objects, document, true)
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", number, err)
		}
	}
	if len(objects) == 0 {
		return nil, errors.New("it holds no objects")
	}
	return objects, nil
}

func appendObjects(objects []*unstructured.Unstructured, document json.RawMessage, mayBeList bool) ([]*unstructured.Unstructured, error) {
	if len(document) == 0 || string(document) == "null" {
		return objects, nil
	}
	if items, isList := itemsOf(document); isList && mayBeList {
		for i, item := range items {
			var err error
			if objects, err = appendObjects(objects, item, false); err != nil {
				return nil, fmt.Errorf("item %d: %w", i+1, err)
			}
		}
		return objects, nil
	}
	if len(objects) == MaxObjects {
		return nil, fmt.Errorf("there are more than %d objects; one for each webhook is enough", MaxObjects)
	}
	object, err := decode(document)
	return append(objects, object), err
}

func itemsOf(document json.RawMessage) (items []json.RawMessage, isList bool) {
	if json.Unmarshal(document, &items) == nil {
		return items, true
	}
	var list struct {
		Metadata struct{ Name string } `json:"metadata"`
		Items    []json.RawMessage     `json:"items"`
	}
	err := json.Unmarshal(document, &list)
	return list.Items, err == nil && list.Items != nil && list.Metadata.Name == ""
}

func decode(document json.RawMessage) (*unstructured.Unstructured, error) {
	object := &unstructured.Unstructured{}
	if utiljson.Unmarshal(document, &object.Object) != nil {
		return nil, errors.New("it is not an object with apiVersion and kind")
	}
	// Judge what will be sent: of a repeated key the map keeps the last, where a struct would merge them.
	document, err := utiljson.Marshal(object.Object)
	if err != nil {
		return nil, err
	}
	// The accessors of Unstructured read a field of the wrong type as absent.
	var head metav1.PartialObjectMetadata
	if err := utiljson.Unmarshal(document, &head); err != nil {
		return nil, fmt.Errorf("%w (in YAML, quote numbers, yes and no where text is meant)", err)
	}
	if head.APIVersion == "" || head.Kind == "" {
		return nil, errors.New("apiVersion or kind is missing")
	}
	if _, err := schema.ParseGroupVersion(head.APIVersion); err != nil {
		return nil, err
	}
	if head.Name == "" && head.GenerateName == "" {
		return nil, fmt.Errorf("the %s has neither metadata.name nor metadata.generateName", head.Kind)
	}
	for _, name := range []string{head.Name, head.Namespace} {
		if problems := path.IsValidPathSegmentName(name); len(problems) > 0 {
			return nil, fmt.Errorf("the name %q %s", name, problems[0])
		}
	}
	for _, field := range []string{"resourceVersion", "uid", "managedFields", "creationTimestamp", "generation"} {
		unstructured.RemoveNestedField(object.Object, "metadata", field)
	}
	return object, nil
}
