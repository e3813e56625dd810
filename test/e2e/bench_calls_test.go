//go:build e2e

package e2e_test

import (
	"context"
	"net"
	"net/http"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/utils/ptr"

	"github.com/webhookready/webhookready/test/fixture"
)

// timedStart has times from the apply of the Deployment.
type timedStart struct {
	failed          bool
	ready, callable time.Duration
}

// measureStart calls before between the other objects and the Deployment.
func measureStart(ctx context.Context, operator *fixture.Operator, before func()) (start timedStart) {
	GinkgoHelper()
	// The Service comes after before, so that a frozen proxy has never heard of it.
	operator.Install(ctx, operator.Service, operator.Deployment)
	before()
	began := time.Now()
	operator.Apply(ctx, operator.Service, operator.Deployment)
	operator.WaitReady(ctx)
	start.ready = time.Since(began)

	// A call made too early can hang, so the retries do not wait for each other.
	attempts, cancel := context.WithTimeout(ctx, fixture.Patience)
	defer cancel()
	first := make(chan error, 1)
	go func() { first <- operator.FirstCall(ctx) }()
	start.callable = firstSuccess(attempts, 50*time.Millisecond, func(ctx context.Context) error {
		return operator.Write(ctx, "retried", 1)
	}).Sub(began)
	Expect(attempts.Err()).To(Succeed())
	start.failed = <-first != nil
	GinkgoWriter.Printf("%+v\n", start)
	return start
}

// firstSuccess starts try at every beat, and returns when one has passed or ctx has ended.
func firstSuccess(ctx context.Context, beat time.Duration, try func(context.Context) error) (passed time.Time) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var once sync.Once
	var running sync.WaitGroup
	ticker := time.NewTicker(beat)
	defer ticker.Stop()
	for ctx.Err() == nil {
		running.Add(1)
		go func() {
			defer running.Done()
			if try(ctx) == nil {
				once.Do(func() { passed = time.Now() })
				cancel()
			}
		}()
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
	running.Wait()
	return passed
}

// routeOpens returns when the control plane first gets a connection through the ClusterIP.
func routeOpens(ctx context.Context, operator *fixture.Operator, clusterIP string) time.Time {
	return firstSuccess(ctx, 10*time.Millisecond, func(ctx context.Context) error { return operator.Knock(ctx, clusterIP) })
}

// watchProof measures from the first connection that the control plane gets
// through the ClusterIP to the first pass of the pod's readiness check.
func watchProof(ctx context.Context, operator *fixture.Operator) (result func() time.Duration) {
	measured := make(chan time.Duration, 1)
	go func() {
		defer GinkgoRecover()
		defer close(measured)
		ctx, cancel := context.WithTimeout(ctx, fixture.Patience)
		defer cancel()
		pod := operator.WaitRunning(ctx)
		clusterIP := operator.ClusterIP(ctx)
		opened := make(chan time.Time, 1)
		go func() { opened <- routeOpens(ctx, operator, clusterIP) }()
		// The check holds each request until the proof is done, so the reply's time is exact.
		kubelet := &http.Client{Transport: &http.Transport{DialContext: operator.Cluster.Node.Dial}}
		defer kubelet.CloseIdleConnections()
		Eventually(ctx, func() (int, error) {
			reply, err := kubelet.Get("http://" + net.JoinHostPort(pod.Status.PodIP, "8081") + "/readyz")
			if err != nil {
				return 0, err
			}
			return reply.StatusCode, reply.Body.Close()
		}).WithPolling(5 * time.Millisecond).Should(Equal(http.StatusOK))
		proved := time.Now()
		measured <- max(proved.Sub(<-opened), 0)
	}()
	return func() time.Duration {
		duration, ok := <-measured
		Expect(ok).To(BeTrue())
		GinkgoWriter.Println("route to proof:", duration)
		return duration
	}
}

// measureRollouts repeats three changes under steady writes: a rollout of one
// replica, a rollout to two, and the deletion of one of the two.
func measureRollouts(ctx context.Context, operator *fixture.Operator, calls int) fixture.Tally {
	GinkgoHelper()
	operator.Install(ctx)
	operator.WaitReady(ctx)
	operator.WaitCallable(ctx)
	writer := operator.StartWriter(ctx, 80)
	for writer.Tally().Calls < calls {
		for _, replicas := range []int32{1, 2} {
			operator.Deployment.Spec.Replicas = ptr.To(replicas)
			operator.Roll(ctx)
			operator.WaitSettled(ctx)
		}
		pods, err := operator.Pods(ctx)
		Expect(err).NotTo(HaveOccurred())
		Expect(operator.Cluster.Client.Delete(ctx, pods[0])).To(Succeed())
		fixture.WaitGone(ctx, operator.Cluster, pods[0])
		operator.WaitSettled(ctx)
	}
	tally := writer.Stop()
	GinkgoWriter.Println(tally.GomegaString())
	return tally
}
