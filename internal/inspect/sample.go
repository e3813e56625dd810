package inspect

import (
	"encoding/json"
	"math"
	"slices"
	"strings"
)

// maxSampleValues keeps a schema from demanding a huge sample.
const maxSampleValues = 1000

// valueSchema is the part of an OpenAPI schema that shapes a smallest value.
type valueSchema struct {
	Type             string                  `json:"type"`
	Format           string                  `json:"format"`
	Required         []string                `json:"required"`
	Properties       map[string]*valueSchema `json:"properties"`
	Items            *valueSchema            `json:"items"`
	Enum             []json.RawMessage       `json:"enum"`
	Default          json.RawMessage         `json:"default"`
	Minimum          *float64                `json:"minimum"`
	Maximum          *float64                `json:"maximum"`
	ExclusiveMinimum bool                    `json:"exclusiveMinimum"`
	MinLength        int                     `json:"minLength"`
	MinItems         int                     `json:"minItems"`
	IntOrString      bool                    `json:"x-kubernetes-int-or-string"`
}

var formatSamples = map[string]string{
	"date-time": "2000-01-01T00:00:00Z", "date": "2000-01-01", "duration": "1s", "byte": "YQ==",
	"uri": "https://webhookready.invalid", "hostname": "webhookready.invalid", "email": "probe@webhookready.invalid",
	"ipv4": "192.0.2.1", "ipv6": "2001:db8::1", "cidr": "192.0.2.0/24", "uuid": "00000000-0000-4000-8000-000000000000",
}

// sampleOf returns an object with the required fields, so that it gets past
// the schema to the validating webhooks. Patterns and CEL rules may still refuse it.
func sampleOf(root *valueSchema) string {
	if root == nil {
		return "{}"
	}
	top := valueSchema{Type: "object", Properties: root.Properties, Required: slices.Clone(root.Required)}
	if root.Properties["spec"] != nil {
		// Handlers expect a spec even where the schema does not insist.
		top.Required = append(top.Required, "spec")
	}
	budget := maxSampleValues
	return string(top.smallest(&budget))
}

func (s *valueSchema) smallest(budget *int) json.RawMessage {
	*budget--
	switch {
	case s == nil || *budget < 0:
		return json.RawMessage("{}")
	case len(s.Default) > 0:
		return s.Default
	case len(s.Enum) > 0:
		return s.Enum[0]
	case s.Type == "boolean":
		return marshal(false)
	case s.Type == "integer", s.Type == "number", s.IntOrString:
		return marshal(s.number())
	case s.Type == "string":
		if text, known := formatSamples[s.Format]; known {
			return marshal(text)
		}
		return marshal(strings.Repeat("a", min(max(s.MinLength, 1), maxSampleValues)))
	case s.Type == "array":
		items := []json.RawMessage{}
		for len(items) < s.MinItems && *budget > 0 {
			items = append(items, s.Items.smallest(budget))
		}
		return marshal(items)
	}
	fields := map[string]json.RawMessage{}
	for _, name := range s.Required {
		fields[name] = s.Properties[name].smallest(budget)
	}
	return marshal(fields)
}

func (s *valueSchema) number() float64 {
	switch {
	case s.Minimum != nil && s.ExclusiveMinimum:
		return math.Floor(*s.Minimum) + 1
	case s.Minimum != nil:
		return math.Ceil(*s.Minimum)
	case s.Maximum != nil:
		return min(1, math.Floor(*s.Maximum))
	}
	return 1
}

// marshal is for values that came from JSON or are plain, and so cannot fail.
func marshal[T any](value T) json.RawMessage {
	encoded, _ := json.Marshal(value)
	return encoded
}
