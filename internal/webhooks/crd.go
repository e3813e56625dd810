package webhooks

import (
	"bytes"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
)

// CRD is a CustomResourceDefinition without its schemas, which can be huge.
type CRD struct {
	Metadata struct {
		Name            string `json:"name"`
		ResourceVersion string `json:"resourceVersion"`
	} `json:"metadata"`
	Spec struct {
		Conversion struct {
			Webhook *struct {
				// The two API groups spell a client config alike.
				ClientConfig   admissionregistrationv1.WebhookClientConfig `json:"clientConfig"`
				ReviewVersions []string                                    `json:"conversionReviewVersions"`
			} `json:"webhook"`
		} `json:"conversion"`
	} `json:"spec"`
}

// GetName returns the CRD's name.
func (c *CRD) GetName() string { return c.Metadata.Name }

// GetResourceVersion returns the CRD's resource version.
func (c *CRD) GetResourceVersion() string { return c.Metadata.ResourceVersion }

// FromCRD returns the CRD's conversion webhook, if it has one.
func FromCRD(crd *CRD) []Entry {
	hook := crd.Spec.Conversion.Webhook
	if hook == nil {
		return nil
	}
	entry := fromClientConfig(Conversion, crd.GetName(), hook.ClientConfig, hook.ReviewVersions)
	if len(bytes.TrimSpace(entry.CABundle)) == 0 {
		entry.CABundle = nil // The API server reads a blank placeholder as empty.
	}
	return []Entry{entry}
}
