// Package cgroup makes and removes a child of this process's cgroup in every v1 hierarchy.
package cgroup

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Hierarchy is a v1 hierarchy and this process's place in it.
type Hierarchy struct {
	// Controllers is as in /proc/self/cgroup: "cpu,cpuacct" or "name=systemd".
	Controllers string
	path        string
}

// Own returns the hierarchies of this process: none on a machine with only cgroup v2.
func Own() ([]Hierarchy, error) {
	table, err := os.ReadFile("/proc/self/cgroup")
	var hierarchies []Hierarchy
	for line := range strings.Lines(string(table)) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); len(fields) == 3 && fields[1] != "" {
			hierarchies = append(hierarchies, Hierarchy{Controllers: fields[1], path: fields[2]})
		}
	}
	return hierarchies, err
}

// MountPoint is where the hierarchy is mounted by convention.
func (h Hierarchy) MountPoint() string {
	return filepath.Join("/sys/fs/cgroup", strings.TrimPrefix(h.Controllers, "name="))
}

// Child returns the directory of the named child cgroup.
func (h Hierarchy) Child(name string) string { return filepath.Join(h.MountPoint(), h.path, name) }

// Enter makes the child and moves this process into it.
func (h Hierarchy) Enter(name string) error {
	child := h.Child(name)
	if err := os.Mkdir(child, 0o755); err != nil {
		return err
	}
	// A new cpuset has no processor and no memory.
	for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
		if inherited, err := os.ReadFile(filepath.Join(child, "..", file)); err == nil {
			if err := os.WriteFile(filepath.Join(child, file), inherited, 0); err != nil {
				return err
			}
		}
	}
	return os.WriteFile(filepath.Join(child, "cgroup.procs"), []byte("0"), 0)
}

// Weigh gives a descendant, which it makes if need be, the processor share of
// that many threads. By default a whole cgroup competes as one.
func (h Hierarchy) Weigh(name string, threads int) error {
	if !slices.Contains(strings.Split(h.Controllers, ","), "cpu") {
		return nil
	}
	if err := os.MkdirAll(h.Child(name), 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(h.Child(name), "cpu.shares"), []byte(strconv.Itoa(1024*threads)), 0)
}

// Remove removes the child and its descendants. It fails while they hold a process.
func (h Hierarchy) Remove(name string) error {
	var dirs []string
	err := filepath.WalkDir(h.Child(name), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
	for _, dir := range slices.Backward(dirs) {
		if h.Controllers == "freezer" {
			// runc freezes a container to update it, and a frozen process cannot die.
			err = errors.Join(err, os.WriteFile(filepath.Join(dir, "freezer.state"), []byte("THAWED"), 0))
		}
		err = errors.Join(err, os.Remove(dir))
	}
	return err
}
