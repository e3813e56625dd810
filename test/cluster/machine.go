//go:build linux

package cluster

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/webhookready/webhookready/test/cluster/internal/cgroup"
)

const (
	cniPlugins = "/usr/lib/cni"
	systemPath = "/usr/sbin:/usr/bin:/sbin:/bin"
)

// debianPackages maps each package to a program that it brings.
var debianPackages = map[string]string{
	"conntrack":                   "conntrack",
	"containerd":                  "containerd",
	"containernetworking-plugins": cniPlugins + "/bridge",
	"iproute2":                    "ip",
	"iptables":                    "iptables",
	"nftables":                    "nft",
	"runc":                        "runc",
	"util-linux":                  "nsenter",
}

func unsupported(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrUnsupported, fmt.Errorf(format, args...))
}

// CheckMachine says what the machine lacks, as far as that shows without starting anything.
func CheckMachine(options Options) error {
	if os.Geteuid() != 0 {
		return unsupported("it needs root, to make namespaces and run kubelet; use sudo, or name an existing cluster (docs/e2e.md)")
	}
	hierarchies, err := cgroup.Own()
	if err != nil {
		return unsupported("reading its cgroups: %w", err)
	}
	if len(hierarchies) == 0 {
		return unsupported("it has only cgroup v2, and the node is confined with cgroup v1; name an existing cluster such as kind (docs/e2e.md)")
	}
	if _, err := os.Stat("/proc/sys/net/bridge"); err != nil {
		return unsupported("its kernel does not filter bridged traffic; run modprobe br_netfilter")
	}
	if _, err := os.Stat("/proc/sys/net/ipv6"); err != nil && options.IPv6 {
		return unsupported("its kernel has no IPv6")
	}
	return nil
}

func installPackages(ctx context.Context, progress io.Writer) error {
	var missing []string
	for name, program := range debianPackages {
		if _, err := exec.LookPath(program); err != nil {
			missing = append(missing, name)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	slices.Sort(missing)
	if _, err := exec.LookPath("apt-get"); err != nil {
		return unsupported("it has no apt-get, and lacks the programs of the Debian packages %s", strings.Join(missing, ", "))
	}
	fmt.Fprintln(progress, "installing", strings.Join(missing, ", "), "with apt-get")
	for _, args := range [][]string{
		{"update"},
		append([]string{"install", "--yes", "--no-install-recommends", "-o", "DPkg::Lock::Timeout=300"}, missing...),
	} {
		apt := exec.CommandContext(ctx, "apt-get", args...)
		apt.Env = append(os.Environ(), "DEBIAN_FRONTEND=noninteractive")
		if _, err := Output(apt); err != nil {
			return err
		}
	}
	return nil
}

// ToolDir returns the directory of a tool set of hack/tool.sh, such as "helm4",
// and installs it on first use.
func ToolDir(ctx context.Context, name string) (string, error) {
	dir, err := Output(exec.CommandContext(ctx, filepath.Join(Root(), "hack", "tool.sh"), name))
	return strings.TrimSpace(dir), err
}
