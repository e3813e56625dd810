package gate

import (
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/webhookready/webhookready/internal/kube"
)

// Setting is the user's own value for spec.publishNotReadyAddresses.
type Setting int

const (
	// Unset leaves the field to the library.
	Unset Setting = iota
	// Published means that the user set it to true.
	Published
	// Pinned means that the user set it to false.
	Pinned
)

// Ownership says who has set spec.publishNotReadyAddresses on a Service.
type Ownership struct {
	User Setting
	// Held means that the library owns the field, and may give it up.
	Held bool
	// HeldSince is by the API server's clock.
	HeldSince time.Time
}

// Opened reports whether unready pods get calls only because of the library.
func (o Ownership) Opened() bool { return o.Held && o.User == Unset }

// OwnershipOf reads a Service's managedFields and last-applied annotation.
//
// The API stores false as absent, so a false shows only if it came by
// server-side apply or by kubectl apply.
func OwnershipOf(service *corev1.Service) Ownership {
	var ownership Ownership
	ownedByUser := false
	for _, entry := range service.ManagedFields {
		var owned struct {
			Spec struct {
				Field *struct{} `json:"f:publishNotReadyAddresses"`
			} `json:"f:spec"`
		}
		if entry.FieldsV1 == nil {
			continue
		}
		if fields, err := entry.FieldsV1.MarshalJSON(); err != nil || json.Unmarshal(fields, &owned) != nil || owned.Spec.Field == nil {
			continue
		}
		if entry.Manager != kube.FieldManager {
			ownedByUser = true
		} else if ownership.Held = true; entry.Time != nil {
			ownership.HeldSince = entry.Time.Time
		}
	}

	applied, wasApplied := lastApplied(service)
	switch published := service.Spec.PublishNotReadyAddresses; {
	case published && (ownedByUser || !ownership.Held):
		ownership.User = Published
	case published && wasApplied && applied:
		// kubectl apply found the value in place and took no ownership, so
		// giving the field up would take the user's value with it.
		return Ownership{User: Published}
	case ownedByUser || (wasApplied && !applied):
		ownership.User = Pinned
	}
	return ownership
}

func lastApplied(service *corev1.Service) (value, set bool) {
	var applied struct {
		Spec struct {
			Field *bool `json:"publishNotReadyAddresses"`
		} `json:"spec"`
	}
	if json.Unmarshal([]byte(service.Annotations[corev1.LastAppliedConfigAnnotation]), &applied) != nil || applied.Spec.Field == nil {
		return false, false
	}
	return *applied.Spec.Field, true
}
