//go:build linux

package main

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/webhookready/webhookready/test/cluster/internal/cgroup"
)

// janitor waits for the end of its input, then removes a cluster's cgroups and
// directory. It ends no process: they die with the one that started them.
func janitor(dir string) error {
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	hierarchies, err := cgroup.Own()
	if err != nil {
		return err
	}
	_, _ = io.Copy(io.Discard, os.Stdin) // An error ends the input too.

	for deadline := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
		var err error
		for _, hierarchy := range hierarchies {
			err = errors.Join(err, hierarchy.Remove(filepath.Base(dir)))
		}
		if err == nil {
			err = os.RemoveAll(dir)
		}
		if err == nil || time.Now().After(deadline) {
			return err
		}
	}
}
