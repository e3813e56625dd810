//go:build e2e

// Package e2e_test runs the example operator on a real cluster. See docs/e2e.md.
package e2e_test

import (
	"cmp"
	"context"
	"errors"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/webhookready/webhookready/test/cluster"
	"github.com/webhookready/webhookready/test/fixture"
)

func TestE2E(t *testing.T) {
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(fixture.Patience)
	SetDefaultEventuallyPollingInterval(100 * time.Millisecond)
	SetDefaultConsistentlyPollingInterval(100 * time.Millisecond)
	EnforceDefaultTimeoutsWhenUsingContexts()
	log.SetLogger(GinkgoLogr)
	RunSpecs(t, "Real cluster")
}

var (
	existingContext = os.Getenv("E2E_CONTEXT")
	operatorBinary  string

	// One cluster runs at a time, and the next spec reuses it if it can.
	current        *cluster.Cluster
	currentOptions cluster.Options
)

var _ = BeforeSuite(func(ctx context.Context) {
	if existingContext == "" {
		Expect(cluster.CheckMachine(cluster.Options{})).To(Succeed())
	}
	By("building the example operator")
	var err error
	operatorBinary, err = cluster.Build(ctx, "examples/cmd")
	Expect(err).NotTo(HaveOccurred())
})

var _ = AfterSuite(stopCluster)

// A spec that failed may leave anything behind, so the next one gets a new cluster.
var clusterSpoiled bool

var _ = ReportAfterEach(func(report SpecReport) { clusterSpoiled = clusterSpoiled || report.Failed() })

// anyCluster is for specs that need no access to the hosts. It returns the
// cluster that E2E_CONTEXT names, if any.
func anyCluster(ctx context.Context) *cluster.Cluster {
	GinkgoHelper()
	if existingContext == "" {
		return hostedCluster(ctx, cluster.Options{})
	}
	if current == nil {
		c, err := cluster.Connect(ctx, cluster.Existing{Context: existingContext, ImageCommand: strings.Fields(os.Getenv("E2E_LOAD_IMAGE"))})
		Expect(err).NotTo(HaveOccurred(), "check E2E_CONTEXT and E2E_LOAD_IMAGE")
		adopt(ctx, c)
	}
	return current
}

// hostedCluster returns a cluster of the harness. It skips the spec if E2E_CONTEXT is set.
func hostedCluster(ctx context.Context, options cluster.Options) *cluster.Cluster {
	GinkgoHelper()
	if existingContext != "" {
		Skip("needs access to the hosts, and E2E_CONTEXT names an existing cluster")
	}
	options.ProxyMode = cmp.Or(options.ProxyMode, cluster.IPTables)
	if current != nil && !clusterSpoiled && reflect.DeepEqual(options, currentOptions) {
		Expect(current.Crashed()).To(Succeed())
		return current
	}
	stopCluster()
	c, err := cluster.Start(ctx, options, GinkgoWriter)
	if options.IPv6 && errors.Is(err, cluster.ErrUnsupported) {
		Skip(err.Error())
	}
	Expect(err).NotTo(HaveOccurred())
	currentOptions = options
	adopt(ctx, c)
	return c
}

func adopt(ctx context.Context, c *cluster.Cluster) {
	GinkgoHelper()
	current, clusterSpoiled = c, false
	Expect(c.LoadImage(ctx, fixture.Image, operatorBinary)).To(Succeed())
}

func stopCluster() {
	if current == nil {
		return
	}
	c := current
	current = nil
	var saveErr error
	if dir := os.Getenv("E2E_LOGS"); dir != "" {
		saveErr = c.SaveLogs(dir)
	}
	Expect(errors.Join(saveErr, c.Stop())).To(Succeed())
}
