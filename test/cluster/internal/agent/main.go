//go:build linux

// Command agent holds the parts of the harness that need a process of their own.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"
)

// A cgroup namespace belongs to a thread, and the node's must be the main thread's.
func init() { runtime.LockOSThread() }

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(args []string) error {
	switch {
	case len(args) == 1 && args[0] == "pause":
		stop := make(chan os.Signal, 1)
		signal.Notify(stop, syscall.SIGINT, syscall.SIGTERM)
		<-stop
		return nil
	case len(args) == 2 && args[0] == "janitor":
		return janitor(args[1])
	case len(args) > 3 && args[0] == "node":
		return node(args[1], args[2], args[3:])
	}
	return errors.New("usage: agent pause | janitor DIR | node DIR CONTAINERD_CONFIG KUBELET_FLAG")
}
