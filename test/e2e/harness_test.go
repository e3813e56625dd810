//go:build e2e

package e2e_test

import (
	"context"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"

	"github.com/webhookready/webhookready/test/cluster"
	"github.com/webhookready/webhookready/test/fixture"
)

var _ = Describe("The harness", Label("harness"), func() {
	It("stages the faults that specs rely on", func(ctx context.Context) {
		c := hostedCluster(ctx, cluster.Options{})
		operator := fixture.Deploy(ctx, c, fixture.Options{Readiness: fixture.Started})
		operator.WaitCallable(ctx)
		pod := operator.WaitRunning(ctx)
		Expect(operator.Write(ctx, "negative", -1)).To(MatchError(ContainSubstring("must not be negative")))
		Expect(operator.Metrics(ctx, pod)).To(HaveKeyWithValue("go_goroutines", BeNumerically(">", 0)))
		Expect(c.Kubectl(ctx, "logs", "--namespace", pod.Namespace, pod.Name)).To(ContainSubstring("Serving webhook server"))

		By("rejecting the API server's calls")
		lift := fixture.Firewall(ctx, c.Node, "forward", "tcp dport 9443 reject with tcp reset")
		_, err := c.ControlPlane.Dial(ctx, "tcp", netip.AddrPortFrom(netip.MustParseAddr(pod.Status.PodIP), 9443).String())
		Expect(err).To(MatchError(ContainSubstring("connection refused")))
		lift(ctx)

		By("killing the container")
		Expect(c.KillContainer(ctx, pod)).To(Succeed())
		Eventually(ctx, operator.Pods).Should(ConsistOf(And(
			HaveField("UID", pod.UID), WithTransform(fixture.Restarts, Equal(1)), Satisfy(fixture.IsReady))))

		By("restarting the API server")
		c.StopAPIServer()
		Expect(operator.FirstCall(ctx)).To(MatchError(ContainSubstring("connection refused")))
		Expect(c.StartAPIServer(ctx)).To(Succeed())
		operator.WaitCallable(ctx)
		writer := operator.StartWriter(ctx, 20)
		writer.WaitCalls(ctx, 20)
		Expect(writer.Stop()).To(HaveField("Failures", BeEmpty()))
	})

	DescribeTable("leaves nothing behind", func(ctx context.Context, signal syscall.Signal) {
		hostedCluster(ctx, cluster.Options{}) // It must outlive its neighbour.
		suite := startSuite(exec.CommandContext(ctx, os.Args[0], "-ginkgo.v", "-ginkgo.focus=stages the faults"))
		Eventually(ctx, suite).WithTimeout(3 * fixture.Patience).Should(gbytes.Say("rejecting the API server's calls"))
		name := regexp.MustCompile(`webhookready-e2e-\d+`).FindString(string(suite.Out.Contents()))
		Expect(tracesOf(name)).To(ContainElements(HavePrefix("/proc/"), HavePrefix("/sys/fs/cgroup/"), HavePrefix(os.TempDir())))

		suite.Signal(signal)
		Eventually(ctx, suite).Should(gexec.Exit())
		Eventually(ctx, tracesOf).WithArguments(name).Should(BeEmpty())
		Expect(current.Crashed()).To(Succeed())
	},
		Entry("when interrupted", syscall.SIGINT),
		Entry("when killed", Label("ci"), syscall.SIGKILL),
	)

	DescribeTable("on an existing cluster", func(ctx context.Context, kubeContext string, exitCode int, output string) {
		c := hostedCluster(ctx, cluster.Options{})
		cmd := c.Command(ctx, os.Args[0], "-ginkgo.no-color", "-ginkgo.focus=warns of nothing with 1|stages the faults")
		// The node has the image already, so the command only reads the archive.
		cmd.Env = append(cmd.Env, "E2E_CONTEXT="+kubeContext, "E2E_LOAD_IMAGE=tar --list --file")
		suite := startSuite(cmd)
		Eventually(ctx, suite).WithTimeout(3 * fixture.Patience).Should(gexec.Exit(exitCode))
		Expect(suite).To(gbytes.Say(output))
	},
		Entry("runs the specs that need no host, and skips the others", "test", 0, `1 Passed \| 0 Failed`),
		Entry("does not fall back to the current context", "misspelt", 1, `no context "misspelt"`),
	)
})

// startSuite runs this suite in another process.
func startSuite(cmd *exec.Cmd) *gexec.Session {
	GinkgoHelper()
	session, err := gexec.Start(cmd, nil, GinkgoWriter)
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(func() {
		if session.Kill().Wait(fixture.Patience); CurrentSpecReport().Failed() {
			GinkgoWriter.Printf("%s", session.Out.Contents())
		}
	})
	return session
}

// tracesOf finds the directory, cgroups and processes of the cluster with that name.
func tracesOf(name string) (traces []string) {
	traces, _ = filepath.Glob(filepath.Join(os.TempDir(), name))
	// Other processes come and go meanwhile, so errors are ignored.
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, _ fs.DirEntry, _ error) error {
		if filepath.Base(path) == name {
			traces = append(traces, path)
		}
		return nil
	})
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		cgroups, _ := os.ReadFile(process + "/cgroup")
		workDir, _ := os.Readlink(process + "/cwd")
		if strings.Contains(string(cgroups)+workDir, name) {
			traces = append(traces, process)
		}
	}
	return traces
}
