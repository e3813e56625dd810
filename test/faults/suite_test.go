// Package faults_test breaks a working operator in the ways that webhooks break
// in the field, and checks the verdict, the reason and the message. See docs/faults.md.
package faults_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.uber.org/goleak"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	stock "sigs.k8s.io/controller-runtime/pkg/envtest"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/webhookready/webhookready/envtest"
	"github.com/webhookready/webhookready/internal/testcert"
)

// mutualTLSNamespace is the one namespace to whose Services the API server presents a client certificate.
const mutualTLSNamespace = "mutual-tls"

var (
	env *envtest.Environment
	// clientCA signed the API server's client certificate.
	clientCA *testcert.Pair
)

func TestFaults(t *testing.T) {
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(30 * time.Second)
	SetDefaultEventuallyPollingInterval(25 * time.Millisecond)
	SetDefaultConsistentlyPollingInterval(25 * time.Millisecond)
	EnforceDefaultTimeoutsWhenUsingContexts()
	RunSpecs(t, "Faults")
}

var _ = BeforeSuite(func() {
	logf.SetLogger(logr.Discard())
	GinkgoT().Setenv("KUBEBUILDER_CONTROLPLANE_START_TIMEOUT", "2m")
	before := goleak.IgnoreCurrent()

	base := &stock.Environment{Scheme: runtime.NewScheme()}
	Expect(clientgoscheme.AddToScheme(base.Scheme)).To(Succeed())
	Expect(apiextensionsv1.AddToScheme(base.Scheme)).To(Succeed())
	clientCA = testcert.NewCA(testcert.Spec{Names: []string{"client CA"}})
	base.ControlPlane.GetAPIServer().Configure().Set("admission-control-config-file", admissionConfig(clientCA.IssueFor("kube-apiserver")))

	env = must(envtest.Start(base))
	DeferCleanup(func() {
		Expect(env.Stop()).To(Succeed())
		running := goleak.IgnoreAnyFunction("github.com/onsi/ginkgo/v2/internal.(*Suite).runNode")
		Eventually(func() error { return goleak.Find(before, running) }).Should(Succeed())
	})
})

// admissionConfig returns a file that gives the API server the pair for calls into mutualTLSNamespace.
func admissionConfig(pair *testcert.Pair) string {
	dir := GinkgoT().TempDir()
	kubeconfig, file := filepath.Join(dir, "kubeconfig"), filepath.Join(dir, "admission.yaml")
	Expect(clientcmd.WriteToFile(clientcmdapi.Config{AuthInfos: map[string]*clientcmdapi.AuthInfo{
		"*." + mutualTLSNamespace + ".svc": {ClientCertificateData: pair.CertPEM, ClientKeyData: pair.KeyPEM},
	}}, kubeconfig)).To(Succeed())
	Expect(os.WriteFile(file, fmt.Appendf(nil, `apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
- name: MutatingAdmissionWebhook
  configuration: {apiVersion: apiserver.config.k8s.io/v1, kind: WebhookAdmissionConfiguration, kubeConfigFile: %[1]q}
- name: ValidatingAdmissionWebhook
  configuration: {apiVersion: apiserver.config.k8s.io/v1, kind: WebhookAdmissionConfiguration, kubeConfigFile: %[1]q}
`, kubeconfig), 0o600)).To(Succeed())
	return file
}

func must[T any](value T, err error) T {
	GinkgoHelper()
	Expect(err).NotTo(HaveOccurred())
	return value
}

func failWith(text string) OmegaMatcher { return MatchError(ContainSubstring(text)) }
