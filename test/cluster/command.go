//go:build linux

package cluster

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// Command prepares a program that reaches this cluster and no other: it runs on
// the control-plane host, with KUBECONFIG set and the pinned kubectl first in PATH.
func (c *Cluster) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	if program == "kubectl" {
		program = filepath.Join(c.binaries, program)
	}
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "HELM_") || strings.HasPrefix(variable, "KUBERNETES_")
	})
	env = append(env, "KUBECONFIG="+c.Kubeconfig(), "PATH="+c.binaries+":"+os.Getenv("PATH"))
	for _, name := range []string{"KUBECACHEDIR", "HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"} {
		env = append(env, name+"="+c.state.path("home", name))
	}
	cmd := exec.CommandContext(ctx, program, args...)
	if c.ControlPlane != nil {
		cmd = c.ControlPlane.Command(ctx, program, args...)
		env = append(env, "NO_PROXY=*", "no_proxy=*")
	}
	cmd.Env = env
	return cmd
}

// Kubectl runs kubectl and returns its standard output.
func (c *Cluster) Kubectl(ctx context.Context, args ...string) (string, error) {
	return Output(c.Command(ctx, "kubectl", args...))
}

// Helm runs the pinned release of Helm 3 or 4 and returns its standard output.
func (c *Cluster) Helm(ctx context.Context, major int, args ...string) (string, error) {
	dir, err := ToolDir(ctx, fmt.Sprint("helm", major))
	if err != nil {
		return "", err
	}
	return Output(c.Command(ctx, filepath.Join(dir, "helm"), args...))
}

// Output runs cmd and returns its standard output. The error quotes the command
// and its standard error, and wraps the [exec.ExitError].
func Output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w\n%s", cmd, err, stderr.String())
	}
	return stdout.String(), nil
}
