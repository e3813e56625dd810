//go:build e2e

package e2e_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"golang.org/x/sync/errgroup"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/webhookready/webhookready/internal/kube"
	"github.com/webhookready/webhookready/internal/testcert"
	"github.com/webhookready/webhookready/test/cluster"
	"github.com/webhookready/webhookready/test/fixture"
)

// idleWindow is longer than the slowest poll.
const idleWindow = 200 * time.Second

func stayReady(ctx context.Context, operator *fixture.Operator, duration time.Duration) {
	GinkgoHelper()
	Consistently(ctx, operator.Pods).WithTimeout(duration).WithPolling(time.Second).Should(HaveEach(Satisfy(fixture.IsReady)))
}

// memoryMiB reads a field of the status of the container's process.
func memoryMiB(ctx context.Context, operator *fixture.Operator, field string) float64 {
	GinkgoHelper()
	pod := operator.WaitRunning(ctx)
	Expect(fixture.Restarts(pod)).To(BeZero())
	_, id, _ := strings.Cut(pod.Status.ContainerStatuses[0].ContainerID, "://")
	groups, err := filepath.Glob("/proc/[0-9]*/cgroup")
	Expect(err).NotTo(HaveOccurred())
	for _, path := range groups {
		if group, _ := os.ReadFile(path); bytes.Contains(group, []byte(id)) {
			status, err := os.ReadFile(filepath.Join(filepath.Dir(path), "status"))
			Expect(err).NotTo(HaveOccurred())
			kiB, err := strconv.Atoi(string(regexp.MustCompile(field + `:\s+(\d+) kB`).FindSubmatch(status)[1]))
			Expect(err).NotTo(HaveOccurred())
			GinkgoWriter.Println(field, kiB, "KiB")
			return float64(kiB) / 1024
		}
	}
	Fail("no process is in the container's cgroup")
	return 0
}

// auditLog is the directory in which the API server records what ServiceAccounts ask.
type auditLog string

func newAuditLog() auditLog {
	GinkgoHelper()
	dir := GinkgoT().TempDir()
	const policy = `{"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["ResponseStarted", "ResponseComplete"],
		"rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}]}`
	Expect(os.WriteFile(filepath.Join(dir, "policy"), []byte(policy), 0o600)).To(Succeed())
	return auditLog(dir)
}

func (a auditLog) flags() []string {
	return []string{"--audit-policy-file=" + filepath.Join(string(a), "policy"), "--audit-log-path=" + filepath.Join(string(a), "log")}
}

// idleCost leaves out watches.
type idleCost struct {
	perMinute float64
	writes    int
}

func (a auditLog) requestsSince(since time.Time) *idleCost {
	GinkgoHelper()
	log, err := os.ReadFile(filepath.Join(string(a), "log"))
	Expect(err).NotTo(HaveOccurred())
	cost, ever := &idleCost{}, 0
	for line := range bytes.Lines(log) {
		var request struct {
			Verb, UserAgent          string
			RequestReceivedTimestamp time.Time
		}
		if json.Unmarshal(line, &request) != nil || request.UserAgent != kube.FieldManager || request.Verb == "watch" {
			continue
		}
		if ever++; request.RequestReceivedTimestamp.After(since) {
			if cost.perMinute += 1 / time.Since(since).Minutes(); request.Verb != "get" && request.Verb != "list" {
				cost.writes++
			}
		}
	}
	Expect(ever).To(BeNumerically(">", 0), "the audit log must show the start")
	return cost
}

// fillCluster adds 1,000 CRDs of 200 kB and 200 webhook configurations. They go with the cluster.
func fillCluster(ctx context.Context, c *cluster.Cluster) {
	GinkgoHelper()
	schema := &apiextensionsv1.JSONSchemaProps{Type: "object", Properties: map[string]apiextensionsv1.JSONSchemaProps{}}
	for i := range 200 {
		schema.Properties[fmt.Sprint("field", i)] = apiextensionsv1.JSONSchemaProps{Type: "string", Description: strings.Repeat("text ", 192)}
	}
	bundle := testcert.NewCA(testcert.Spec{}).CertPEM
	var group errgroup.Group
	group.SetLimit(2)
	for i := range 1000 {
		group.Go(func() error {
			// Versions that are not served spare the API server 200 MB of OpenAPI; a list is as large either way.
			apiGroup := fmt.Sprintf("group%d.example.com", i)
			return c.Client.Create(ctx, &apiextensionsv1.CustomResourceDefinition{
				ObjectMeta: metav1.ObjectMeta{Name: "bulks." + apiGroup},
				Spec: apiextensionsv1.CustomResourceDefinitionSpec{
					Group: apiGroup, Scope: apiextensionsv1.ClusterScoped, Names: apiextensionsv1.CustomResourceDefinitionNames{Plural: "bulks", Kind: "Bulk"},
					Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
						Name: "v1", Storage: true, Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: schema},
					}},
				},
			})
		})
	}
	for i := range 200 {
		group.Go(func() error {
			configuration := &admissionregistrationv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("bulk", i)}}
			for j := range 5 {
				configuration.Webhooks = append(configuration.Webhooks, admissionregistrationv1.ValidatingWebhook{
					Name: fmt.Sprintf("hook%d.example.com", j), SideEffects: ptr.To(admissionregistrationv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
					ClientConfig: admissionregistrationv1.WebhookClientConfig{
						CABundle: bundle, Service: &admissionregistrationv1.ServiceReference{Namespace: configuration.Name, Name: "hook"},
					},
				})
			}
			return c.Client.Create(ctx, configuration)
		})
	}
	Expect(group.Wait()).To(Succeed())
	// CRDs are established in order, and the operator's must not queue behind these.
	Eventually(ctx, func() (*apiextensionsv1.CustomResourceDefinition, error) {
		return fixture.Live(ctx, c, &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: "bulks.group999.example.com"}})
	}).WithTimeout(10 * time.Minute).WithPolling(time.Second).Should(HaveField("Status.Conditions",
		ContainElement(And(HaveField("Type", apiextensionsv1.Established), HaveField("Status", apiextensionsv1.ConditionTrue)))))
}
