package envtest

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"time"

	"k8s.io/utils/ptr"
	stock "sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/plaintext"
	"github.com/webhookready/webhookready/internal/webhooks"
	"github.com/webhookready/webhookready/selfprobe"
)

const (
	defaultWait = 30 * time.Second
	// registrationGrace is for handlers that are registered after the server has started.
	registrationGrace = 2 * time.Second
	stockPollInterval = 50 * time.Millisecond
)

// WaitForWebhooks waits until the server of a started stock Environment answers,
// with a certificate that the API server trusts, on the path of every webhook
// entry and CRD conversion that the Environment installed. Call it after
// starting the manager. It gives up at ctx's deadline, or after 30 s without one,
// and 2 s after the server is up if a path has no handler.
//
// Handlers get no review, only a GET, which controller-runtime's log as a bad
// request. A failure to answer is a *diagnosis.Finding.
func WaitForWebhooks(ctx context.Context, env *stock.Environment) error {
	if env == nil || env.Config == nil {
		return errors.New("the Environment is not started: call its Start first")
	}
	options := env.WebhookInstallOptions
	entries, err := localEntries(env)
	if err != nil {
		return err
	}
	if _, limited := ctx.Deadline(); !limited {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, defaultWait)
		defer cancel()
	}

	host := cmp.Or(options.LocalServingHostExternalName, options.LocalServingHost)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(options.LocalServingCAData)
	caller := &http.Client{
		Transport:     &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: host, MinVersion: tls.VersionTLS12}},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	address := net.JoinHostPort(options.LocalServingHost, strconv.Itoa(options.LocalServingPort))

	var (
		failure *diagnosis.Finding
		upSince time.Time
	)
	for {
		missing, err := unregistered(ctx, caller, address, entries)
		switch {
		case err == nil && len(missing) == 0:
			return nil
		case err == nil:
			failure = &diagnosis.Finding{
				Reason:   diagnosis.PathNotRegistered,
				Cause:    "the webhook server has no handler for some paths",
				Evidence: "it answers 404 for " + plaintext.List(missing),
				Fix:      "set up each webhook with the manager, or correct the path in the manifest",
			}
			if upSince = cmp.Or(upSince, time.Now()); time.Since(upSince) >= registrationGrace {
				return failure
			}
		case failure == nil || ctx.Err() == nil: // A call cut short says less than the one before.
			failure = unanswered(address, err)
		}
		if !sleep(ctx, stockPollInterval) {
			return failure
		}
	}
}

// localEntries returns the entries that env has pointed at its own server, with Path set.
func localEntries(env *stock.Environment) ([]webhooks.Entry, error) {
	options := env.WebhookInstallOptions
	var installed []webhooks.Entry
	for _, configuration := range options.MutatingWebhooks {
		installed = append(installed, webhooks.FromMutating(configuration)...)
	}
	for _, configuration := range options.ValidatingWebhooks {
		installed = append(installed, webhooks.FromValidating(configuration)...)
	}
	for _, crd := range env.CRDs {
		if c := crd.Spec.Conversion; c != nil && c.Webhook != nil && c.Webhook.ClientConfig != nil {
			installed = append(installed, webhooks.Entry{Kind: webhooks.Conversion, Owner: crd.Name, URL: ptr.Deref(c.Webhook.ClientConfig.URL, "")})
		}
	}

	local := net.JoinHostPort(cmp.Or(options.LocalServingHostExternalName, options.LocalServingHost), strconv.Itoa(options.LocalServingPort))
	var entries []webhooks.Entry
	for _, entry := range installed {
		if entry.Service.Name != "" {
			return nil, &diagnosis.Finding{
				Reason:   diagnosis.ServiceUnsupported,
				Cause:    fmt.Sprintf("%s still refers to Service %s, which stock envtest cannot route", entry, entry.Service),
				Evidence: "envtest rewrites only the references that have a path",
				Fix:      "set clientConfig.service.path",
			}
		}
		if target, err := url.Parse(entry.URL); err == nil && target.Host == local {
			entry.Path = path.Join("/", target.Path) // envtest doubles the slash, and the API server cleans it.
			entries = append(entries, entry)
		}
	}
	if len(entries) == 0 {
		return nil, &diagnosis.Finding{
			Reason: diagnosis.NoEntries,
			Cause:  "the Environment installed no webhook that points at its server",
			Fix:    "set WebhookInstallOptions.Paths or, for conversion, a Scheme that has every version of the kind",
		}
	}
	return entries, nil
}

func unregistered(ctx context.Context, caller *http.Client, address string, entries []webhooks.Entry) ([]string, error) {
	var missing []string
	for _, entry := range entries {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, (&url.URL{Scheme: "https", Host: address, Path: entry.Path}).String(), nil)
		if err != nil {
			return nil, err
		}
		response, err := caller.Do(request)
		if err != nil {
			return nil, err
		}
		_ = response.Body.Close()
		if response.StatusCode == http.StatusNotFound {
			missing = append(missing, fmt.Sprintf("%s (%s)", entry.Path, entry))
		}
	}
	return missing, nil
}

func unanswered(address string, err error) *diagnosis.Finding {
	return &diagnosis.Finding{
		Reason:   selfprobe.Classify(err.Error()),
		Cause:    "the webhook server at " + address + " cannot be called",
		Evidence: err.Error(),
		Fix:      "start the manager, with a webhook server whose Host, Port and CertDir are those in the Environment's WebhookInstallOptions",
		Err:      err,
	}
}
