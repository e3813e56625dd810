//go:build linux

package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/webhookready/webhookready/test/cluster/internal/cgroup"
)

// machineWideSettings are the files under /proc/sys that kubelet writes.
var machineWideSettings = []string{
	"kernel/keys/root_maxbytes", "kernel/keys/root_maxkeys", "kernel/panic", "kernel/panic_on_oops",
	"vm/overcommit_memory", "vm/panic_on_oom",
}

// node is process 1 of new pid and mount namespaces, so every pod and mount ends with it.
func node(dir, containerdConfig string, kubeletFlags []string) error {
	if os.Getpid() != 1 {
		return errors.New("the node must start in namespaces of its own")
	}
	if err := confine(dir); err != nil {
		return fmt.Errorf("confining the node: %w", err)
	}
	children := map[int]string{}
	start := func(program string, args ...string) error {
		cmd := exec.Command(program, args...)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		if err := cmd.Start(); err != nil {
			return err
		}
		children[cmd.Process.Pid] = program
		return nil
	}
	if err := start("containerd", "--config", containerdConfig); err != nil {
		return err
	}
	// kubelet exits if the runtime is not there.
	for unix.Access("/run/containerd/containerd.sock", unix.F_OK) != nil {
		if pid, _ := unix.Wait4(-1, nil, unix.WNOHANG, nil); children[pid] != "" {
			return errors.New("containerd exited")
		}
		time.Sleep(50 * time.Millisecond)
	}
	if err := start("kubelet", kubeletFlags...); err != nil {
		return err
	}
	for {
		pid, err := unix.Wait4(-1, nil, 0, nil)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
		if program, ours := children[pid]; ours {
			return fmt.Errorf("%s exited", program)
		}
	}
}

// confine leaves the node a child cgroup as its root, and its own copy of all that it writes.
func confine(dir string) error {
	hierarchies, err := cgroup.Own()
	if err != nil {
		return err
	}
	name := filepath.Base(dir)
	for _, hierarchy := range hierarchies {
		if err := hierarchy.Enter(name); err != nil {
			return err
		}
		// On a busy machine the node would starve, and within it the pods, which containerd puts in k8s.io.
		if err := errors.Join(hierarchy.Weigh(name, 8), hierarchy.Weigh(filepath.Join(name, "k8s.io"), 4)); err != nil {
			return err
		}
	}
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return fmt.Errorf("making a cgroup namespace: %w", err)
	}

	var m mounter
	// This comes first, so that no later mount reaches the machine.
	m.mount("none", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
	m.mount("proc", "/proc", "proc", 0, "")
	m.mount("tmpfs", "/run", "tmpfs", 0, "")
	m.mount("sysfs", "/sys", "sysfs", 0, "")
	m.mount("tmpfs", "/sys/fs/cgroup", "tmpfs", 0, "")
	for _, hierarchy := range hierarchies {
		m.mkdir(hierarchy.MountPoint())
		m.mount("cgroup", hierarchy.MountPoint(), "cgroup", 0, strings.Replace(hierarchy.Controllers, "name=", "none,name=", 1))
	}
	for _, target := range []string{"/var/lib", "/var/log"} {
		m.mkdir(filepath.Join(dir, target))
		m.mount(filepath.Join(dir, target), target, "", unix.MS_BIND, "")
	}
	for _, setting := range machineWideSettings {
		m.shadow(filepath.Join("/proc/sys", setting))
	}
	// kubelet needs shared mounts. Their peers are now all in this namespace.
	m.mount("none", "/", "", unix.MS_REC|unix.MS_SHARED, "")
	return m.err
}

// mounter does nothing after its first error.
type mounter struct{ err error }

func (m *mounter) mount(source, target, kind string, flags uintptr, options string) {
	if m.err != nil {
		return
	}
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		m.err = fmt.Errorf("mounting %s on %s: %w", source, target, err)
	}
}

func (m *mounter) mkdir(dir string) {
	if m.err == nil {
		m.err = os.MkdirAll(dir, 0o755)
	}
}

// shadow covers a file, if it exists, with a copy.
func (m *mounter) shadow(file string) {
	content, err := os.ReadFile(file)
	if m.err != nil || errors.Is(err, fs.ErrNotExist) {
		return
	}
	private := filepath.Join("/run", filepath.Base(file))
	m.err = errors.Join(err, os.WriteFile(private, content, 0o644))
	m.mount(private, file, "", unix.MS_BIND, "")
}
