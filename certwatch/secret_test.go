package certwatch

import (
	"context"
	"os"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/testcert"
)

var _ = Describe("A Secret", Ordered, ContinueOnFailure, func() {
	var (
		environment *envtest.Environment
		admin       client.Client
		options     Options
		secret      *corev1.Secret
	)
	BeforeAll(func() {
		if os.Getenv("KUBEBUILDER_ASSETS") == "" {
			Skip("KUBEBUILDER_ASSETS is not set: run make test")
		}
		environment = &envtest.Environment{UseExistingCluster: ptr.To(false), ControlPlaneStartTimeout: 3 * time.Minute, ControlPlaneStopTimeout: time.Minute}
		config, err := environment.Start()
		Expect(err).NotTo(HaveOccurred())
		DeferCleanup(environment.Stop)
		admin = must(client.New(config, client.Options{}))
	})
	BeforeEach(func(ctx context.Context) {
		name := "operator-" + rand.String(5)
		Expect(admin.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})).To(Succeed())
		user := must(environment.AddUser(envtest.User{Name: name}, nil))
		options = Options{CertSecret: "cert", Namespace: name, Config: user.Config(), CertDir: GinkgoT().TempDir()}
		secret = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: name, Name: "cert"}}
		forbidLeaks()
	})

	grant := func(ctx context.Context, verbs ...string) {
		meta := metav1.ObjectMeta{Namespace: options.Namespace, Name: "read-cert"}
		Expect(admin.Create(ctx, &rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{
			{APIGroups: []string{""}, Resources: []string{"secrets"}, ResourceNames: []string{"cert"}, Verbs: verbs},
		}})).To(Succeed())
		Expect(admin.Create(ctx, &rbacv1.RoleBinding{
			ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: meta.Name},
			Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: options.Namespace}},
		})).To(Succeed())
		Eventually(func() (bool, error) {
			review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
				User:               options.Namespace,
				ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: options.Namespace, Resource: "secrets", Name: "cert", Verb: verbs[0]},
			}}
			err := admin.Create(ctx, review)
			return review.Status.Allowed, err
		}).Should(BeTrue())
	}
	storeData := func(ctx context.Context, data secretData) {
		if secret.Data = data; secret.UID == "" {
			Expect(admin.Create(ctx, secret)).To(Succeed())
		} else {
			Expect(admin.Update(ctx, secret)).To(Succeed())
		}
	}
	store := func(ctx context.Context, p *testcert.Pair) {
		storeData(ctx, secretData{"tls.crt": p.CertPEM, "tls.key": p.KeyPEM})
	}

	It("is waited for, followed and outlived, with access to its name alone and no files", func(ctx context.Context) {
		grant(ctx, "list", "watch")
		w := started(options)
		Eventually(w.State).Should(haveFault(diagnosis.CertificateMissing, "Secret "+options.Namespace+"/cert does not exist"))
		storeData(ctx, secretData{"ca.crt": oldCA.CertPEM})
		Eventually(w.State).Should(haveFault(diagnosis.CertificateMissing, "no key tls.crt", "ca.crt"))
		store(ctx, oldPair)
		Eventually(w.State).Should(And(serve(oldPair), beClean()))

		By("rotating the CA, the Secret first")
		w.SetTrust(trusting(oldCA))
		store(ctx, newPair)
		Eventually(func() *pair { return w.current().waiting }).ShouldNot(BeNil())
		Expect(w.State()).To(serve(oldPair))
		w.SetTrust(trusting(newCA))
		Expect(w.State()).To(serve(newPair))

		storeData(ctx, secretData{"tls.crt": oldPair.CertPEM, "tls.key": newPair.KeyPEM})
		Eventually(w.State).Should(And(serve(newPair), warn(diagnosis.KeyMismatch, "tls.key of Secret")))
		Expect(admin.Delete(ctx, secret)).To(Succeed())
		Eventually(w.State).Should(And(serve(newPair), warn(diagnosis.CertificateMissing)))
	})

	It("that is absent is not replaced by the files", func(ctx context.Context) {
		grant(ctx, "list", "watch")
		Expect(oldPair.Write(options.CertDir)).To(Succeed())
		w := started(options)
		Eventually(w.State).Should(haveFault(diagnosis.CertificateMissing))
		Consistently(w.State).Should(HaveField("Chain", BeEmpty()))
	})

	It("gives way to the files until it may be read", func(ctx context.Context) {
		store(ctx, renewed)
		w := started(options)
		const rule = "resources: [secrets], resourceNames: [cert], verbs: [list, watch]"
		Eventually(w.State).Should(haveFault(diagnosis.PermissionDenied, rule))
		Expect(oldPair.Write(options.CertDir)).To(Succeed())
		Eventually(w.State).Should(And(serve(oldPair), warn(diagnosis.PermissionDenied, rule)))
		grant(ctx, "list", "watch")
		Eventually(w.State).Should(And(serve(renewed), beClean()))
	})

	It("is polled if only get is allowed, and may use other keys", func(ctx context.Context) {
		grant(ctx, "get")
		options.CertName, options.KeyName = "cert", "key"
		storeData(ctx, secretData{"cert": oldPair.CertPEM, "key": oldPair.KeyPEM})
		w := started(options)
		Eventually(w.State).Should(And(serve(oldPair), beClean()))
		store(ctx, renewed)
		Eventually(w.State).Should(serve(renewed))
	})
})

var _ = DescribeTable("A Secret that cannot be watched gives way to the files",
	func(name, namespace string, reason diagnosis.Reason) {
		forbidLeaks()
		dir := GinkgoT().TempDir()
		Expect(oldPair.Write(dir)).To(Succeed())
		_, closed := stockServer(dir)
		w := started(Options{CertDir: dir, CertSecret: name, Namespace: namespace, Config: &rest.Config{Host: "https://" + closed.Address}})
		Eventually(w.State).Should(And(serve(oldPair), warn(reason)))
		Expect(renewed.Write(dir)).To(Succeed())
		Eventually(w.State).Should(serve(renewed))
	},
	Entry("with the API server down", "cert", "operators", diagnosis.APIUnavailable),
	Entry("with a bad name", "operators/cert", "operators", diagnosis.InvalidOption),
	Entry("with a bad namespace", "cert", "../x", diagnosis.InvalidOption),
)
