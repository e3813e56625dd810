package certwatch

import (
	"cmp"
	"os"
	"path/filepath"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
)

// Options configure a [Watcher]. The zero value reads the files that a stock
// webhook server reads.
type Options struct {
	// CertDir holds the files, and need not exist yet. The default is
	// <temp dir>/k8s-webhook-server/serving-certs.
	CertDir string
	// CertName and KeyName name the files. The defaults are tls.crt and tls.key.
	CertName, KeyName string

	// CertSecret names a Secret to watch through the API, which needs get, list
	// and watch on that name alone. The pair is under CertName and KeyName, or
	// else under tls.crt and tls.key. An absent Secret is waited for; the files
	// stand in while the API cannot be read.
	CertSecret string
	// Namespace is the Secret's. The default is the pod's own.
	Namespace string
	// Config reaches the API server, and is used only for CertSecret. The default
	// is controller-runtime's GetConfig.
	Config *rest.Config

	// ExpiryWarning is how long before the leaf or its CA expires a warning
	// starts. The default is the last sixth of the certificate's life, at most 14
	// days, so that an issuer that renews on time causes none. A negative value
	// turns these warnings off.
	ExpiryWarning time.Duration

	// OnChange is called whenever [Watcher.State] may have changed. It may call the
	// Watcher, and must not block. Setting it leaves the reporting of findings to
	// you: the Watcher then logs only which certificate it serves.
	OnChange func()
	// Logger defaults to controller-runtime's.
	Logger logr.Logger
}

func (o Options) withDefaults() Options {
	o.CertDir = cmp.Or(o.CertDir, filepath.Join(os.TempDir(), "k8s-webhook-server", "serving-certs"))
	o.CertName = cmp.Or(o.CertName, corev1.TLSCertKey)
	o.KeyName = cmp.Or(o.KeyName, corev1.TLSPrivateKeyKey)
	if o.Logger.IsZero() {
		o.Logger = logf.Log.WithName("certwatch")
	}
	return o
}

func (o Options) certPath() string { return filepath.Join(o.CertDir, o.CertName) }
func (o Options) keyPath() string  { return filepath.Join(o.CertDir, o.KeyName) }
