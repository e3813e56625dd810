package certwatch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client/config"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/kube"
	"github.com/webhookready/webhookready/internal/plaintext"
)

const (
	namespaceFile = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"
	// eagerTime is how long missing RBAC is retried quickly although the files serve.
	eagerTime = time.Minute
)

type secretData = map[string][]byte

func (w *Watcher) followSecret(ctx context.Context) {
	if w.options.CertSecret == "" {
		return
	}
	client, query, fault := connect(w.options)
	if fault != nil {
		w.observe(func(seen *observations, served *pair) { seen.lostSecret(fault, served) })
		return
	}
	defer client.Close()

	var mirror *kube.Mirror[secretData]
	mirror = kube.NewMirror(client, query,
		func(secret *corev1.Secret) (secretData, bool) { return secret.Data, true },
		// On the mirror's own goroutine, so that no version of the Secret is skipped.
		func() { w.sawView(mirror.View(), query) })
	done := make(chan struct{})
	defer func() { <-done }()
	go func() {
		defer close(done)
		mirror.Run(ctx)
	}()

	for eager := time.NewTimer(eagerTime); ; {
		select {
		case <-w.rereadSecret:
			mirror.Refresh()
		case <-eager.C:
			if w.State().Fault == nil {
				client.Idle()
			} else {
				eager.Reset(eagerTime)
			}
		case <-ctx.Done():
			return
		}
	}
}

func (w *Watcher) sawView(view kube.View[secretData], query kube.Query) {
	if view.Fault != nil {
		countRead(reading{fault: view.Fault})
		w.observe(func(seen *observations, served *pair) { seen.lostSecret(view.Fault, served) })
		return
	}
	name := "Secret " + query.Namespace + "/" + query.Name
	secret := missing(name+" does not exist", "", issuerFix)
	if len(view.Items) > 0 {
		secret = readSecret(name, view.Items[0], w.options)
	}
	countRead(secret)
	w.observe(func(seen *observations, served *pair) { seen.sawSecret(secret, served) })
}

func readSecret(name string, data secretData, options Options) reading {
	var documents [2]document
	// A volume may rename the keys, so the files' names need not be the Secret's.
	for i, keys := range [][]string{{options.CertName, corev1.TLSCertKey}, {options.KeyName, corev1.TLSPrivateKeyKey}} {
		found := slices.IndexFunc(keys, func(key string) bool { _, has := data[key]; return has })
		if found < 0 {
			return missing(fmt.Sprintf("%s has no key %s", name, keys[0]),
				"its keys are: "+plaintext.List(slices.Sorted(maps.Keys(data))),
				"check that the certificate has been issued, or set CertName and KeyName to the Secret's keys")
		}
		documents[i] = document{keys[found] + " of " + name, data[keys[found]]}
	}
	return parsePair(documents[0], documents[1])
}

func connect(options Options) (*kube.Client, kube.Query, *diagnosis.Finding) {
	query := kube.Query{Resource: kube.Secrets, Namespace: options.Namespace, Name: options.CertSecret}
	fail := func(reason diagnosis.Reason, err error, fix string) (*kube.Client, kube.Query, *diagnosis.Finding) {
		return nil, query, &diagnosis.Finding{
			Reason: reason, Cause: fmt.Sprintf("Secret %q cannot be watched", query.Name), Evidence: err.Error(), Fix: fix, Err: err,
		}
	}
	if flaws := validation.IsDNS1123Subdomain(query.Name); len(flaws) > 0 {
		return fail(diagnosis.InvalidOption, errors.New(flaws[0]), "set CertSecret to the Secret's name alone, without a namespace")
	}
	if query.Namespace == "" {
		own, err := os.ReadFile(namespaceFile)
		if err != nil {
			return fail(diagnosis.PodUnknown, err, "outside a pod, give the Secret's namespace in the options, or leave CertSecret empty")
		}
		query.Namespace = strings.TrimSpace(string(own))
	}
	if flaws := validation.IsDNS1123Label(query.Namespace); len(flaws) > 0 {
		return fail(diagnosis.InvalidOption, errors.New(flaws[0]), "set Namespace to the name of a namespace")
	}

	const configFix = "set Config, or mount the pod's ServiceAccount token"
	var err error
	if options.Config == nil {
		if options.Config, err = config.GetConfig(); err != nil {
			return fail(diagnosis.APIUnavailable, err, configFix)
		}
	}
	client, err := kube.NewClient(options.Config)
	if err != nil {
		return fail(diagnosis.APIUnavailable, err, configFix)
	}
	return client, query, nil
}
