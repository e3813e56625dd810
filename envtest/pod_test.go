package envtest_test

import (
	"context"
	"sync"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/webhookready/webhookready/envtest"
)

func (l *labeller) api() kubernetes.Interface {
	GinkgoHelper()
	return must(kubernetes.NewForConfig(l.container.Load().Config))
}

func listConfigMaps(ctx context.Context, api kubernetes.Interface) func() error {
	return func() error {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_, err := api.CoreV1().ConfigMaps("default").List(ctx, metav1.ListOptions{})
		return err
	}
}

func lingering() (pod *labeller, letGo func()) {
	pod = &labeller{linger: make(chan struct{})}
	letGo = sync.OnceFunc(func() { close(pod.linger) })
	DeferCleanup(letGo)
	return pod, letGo
}

var _ = Describe("A pod", func() {
	It("has its ServiceAccount's rights and no more, on a token bound to it", func(ctx SpecContext) {
		operator := install(ctx)
		pod := startLabeller(ctx, operator)
		api := pod.api()
		Eventually(listConfigMaps(ctx, api)).Should(Succeed())
		_, err := api.CoreV1().Secrets("default").List(ctx, metav1.ListOptions{})
		Expect(err).To(MatchError(apierrors.IsForbidden, "forbidden"))

		who := must(api.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})).Status.UserInfo
		Expect(who.Username).To(Equal("system:serviceaccount:" + operator.Namespace + ":labeller"))
		Expect(who.Extra["authentication.kubernetes.io/pod-name"]).To(ConsistOf(pod.Name().Name))
	})

	It("runs as the default ServiceAccount if it names none", func(ctx SpecContext) {
		pod := (&labeller{}).start(ctx, install(ctx), envtest.PodOptions{Edit: func(pod *corev1.Pod) { pod.Spec.ServiceAccountName = "" }})
		Eventually(listConfigMaps(ctx, pod.api())).Should(failWith(`:default" cannot list`))
	})

	It("is not started without its ServiceAccount, and leaves no object", func(ctx SpecContext) {
		operator := install(ctx)
		_, err := operator.StartPod(ctx, (&labeller{}).main, envtest.PodOptions{Edit: func(pod *corev1.Pod) {
			pod.Name, pod.Spec.ServiceAccountName = "orphan", "absent"
		}})
		Expect(err).To(failWith("ServiceAccount absent"))
		Expect(must(kubernetes.NewForConfig(env.Config)).CoreV1().Pods(operator.Namespace).List(ctx, metav1.ListOptions{})).To(HaveField("Items", BeEmpty()))
	})

	It("refuses a nil Main and negative options", func(ctx SpecContext) {
		operator := install(ctx)
		Expect(operator.StartPod(ctx, nil, envtest.PodOptions{})).Error().To(failWith("needs a Main"))
		Expect(operator.StartPod(ctx, (&labeller{}).main, envtest.PodOptions{ProbePeriod: -1})).Error().To(failWith("negative"))
	})

	It("turns unready only after the failure threshold", func(ctx SpecContext) {
		operator := install(ctx)
		patient := (&labeller{}).start(ctx, operator, envtest.PodOptions{FailureThreshold: 10_000})
		hasty := (&labeller{}).start(ctx, operator, envtest.PodOptions{FailureThreshold: 2})
		patient.unready.Store(true)
		hasty.unready.Store(true)
		Eventually(func() *corev1.Pod { return podObject(ctx, hasty.Pod) }).ShouldNot(envtest.BeReady())
		Consistently(func() *corev1.Pod { return podObject(ctx, patient.Pod) }).Should(envtest.BeReady())
	})

	It("that is terminating gets calls only while no other is ready", func(ctx SpecContext) {
		operator := install(ctx)
		old, letGo := lingering()
		old.start(ctx, operator, envtest.PodOptions{})
		Expect(env.Client.Delete(ctx, podObject(ctx, old.Pod))).To(Succeed())
		Eventually(old.viaService(ctx, operator)).Should(Succeed())
		Consistently(servedBy(ctx, operator)).Should(Equal(old.Name().Name))

		next := startLabeller(ctx, operator)
		onNewConnection := func() (string, error) {
			operator.APIServerPath.SetFault(envtest.Refuse)
			_ = callError(ctx, operator)()
			operator.APIServerPath.SetFault(envtest.NoFault)
			return servedBy(ctx, operator)()
		}
		Eventually(onNewConnection).MustPassRepeatedly(10).Should(Equal(next.Name().Name))

		letGo()
		Expect(old.Delete(ctx)).To(Succeed())
		Expect(old.Done()).To(BeClosed())
		Expect(old.Err()).NotTo(HaveOccurred())
		Expect(env.Client.Get(ctx, old.Name(), &corev1.Pod{})).To(MatchError(apierrors.IsNotFound, "not found"))
		Expect(old.Restart(ctx)).To(failWith("is deleted"))
	})

	It("is killed when it outlasts its grace period", func(ctx SpecContext) {
		pod, _ := lingering()
		pod.start(ctx, install(ctx), envtest.PodOptions{Edit: func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = ptr.To[int64](1) }})
		Expect(pod.Delete(ctx)).To(Succeed())
		Expect(pod.Done()).NotTo(BeClosed())
		Expect(listConfigMaps(ctx, pod.api())()).To(MatchError(syscall.ENETDOWN))
	}, SpecTimeout(time.Minute))

	It("can be killed while it terminates", func(ctx SpecContext) {
		pod, _ := lingering()
		pod.start(ctx, install(ctx), envtest.PodOptions{Edit: func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = ptr.To[int64](3600) }})
		deleted := make(chan error, 1)
		go func() { deleted <- pod.Delete(ctx) }()
		Consistently(deleted).ShouldNot(Receive())
		Expect(pod.Kill(ctx)).To(Succeed())
		Eventually(deleted).Should(Receive(Succeed()))
	})

	It("that is killed can neither clean up nor answer", func(ctx SpecContext) {
		operator := install(ctx)
		pod, _ := lingering()
		api := pod.start(ctx, operator, envtest.PodOptions{}).api()
		Eventually(listConfigMaps(ctx, api)).Should(Succeed())
		Eventually(callError(ctx, operator)).Should(Succeed())

		operator.SetLag(time.Hour)
		Expect(pod.Kill(ctx)).To(Succeed())
		Expect(listConfigMaps(ctx, api)()).NotTo(Succeed())
		Expect(callError(ctx, operator)()).NotTo(Succeed())
		Expect(podObject(ctx, pod.Pod)).NotTo(envtest.BeReady())
	})

	It("restarts at the same address, which a frozen proxy still reaches", func(ctx SpecContext) {
		operator := install(ctx)
		pod := startLabeller(ctx, operator)
		Eventually(callError(ctx, operator)).Should(Succeed())
		before := podObject(ctx, pod.Pod)

		operator.SetLag(time.Hour)
		pod.unready.Store(true)
		Expect(pod.Restart(ctx)).To(Succeed())
		Expect(pod.Pod).NotTo(envtest.BeReady())
		Eventually(callError(ctx, operator)).Should(Succeed())

		pod.unready.Store(false)
		Eventually(pod.Pod).Should(envtest.BeReady())
		after := podObject(ctx, pod.Pod)
		Expect(after.Status.PodIP).To(Equal(before.Status.PodIP))
		Expect(after.Status.ContainerStatuses[0].RestartCount).To(BeEquivalentTo(1))
	})

	DescribeTable("loses and regains the API server, while it keeps serving", func(ctx SpecContext, fault envtest.Fault, want error) {
		operator := install(ctx)
		pod := startLabeller(ctx, operator)
		list := listConfigMaps(ctx, pod.api())
		Eventually(list).Should(Succeed())

		pod.SetAPIFault(fault)
		Expect(list()).NotTo(Succeed())
		Eventually(list).Should(MatchError(want))
		Eventually(callError(ctx, operator)).Should(Succeed())

		pod.SetAPIFault(envtest.NoFault)
		Eventually(list).Should(Succeed())
	},
		Entry("cut", envtest.Refuse, syscall.ECONNREFUSED),
		Entry("stalled", envtest.BlackHole, context.DeadlineExceeded),
	)
})
