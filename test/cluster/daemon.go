//go:build linux

package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"
)

const (
	startTimeout = 3 * time.Minute
	dialTimeout  = 500 * time.Millisecond
	logTailBytes = 3000
)

// daemon is a long-running component. The kernel kills it when this process ends.
type daemon struct {
	name, log string
	process   *os.Process
	exited    chan struct{}
	killed    bool
}

func (c *Cluster) startDaemon(host *Host, name string, cloneFlags uintptr, program string, args ...string) (*daemon, error) {
	d := &daemon{name: name, log: c.state.path("logs", name+".log"), exited: make(chan struct{})}
	log, err := os.OpenFile(d.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(program, args...)
	cmd.Env = []string{"PATH=" + c.binaries + ":" + os.Getenv("PATH") + ":" + systemPath}
	cmd.Dir, cmd.Stdout, cmd.Stderr = c.state.dir, log, log
	// Its own session keeps Ctrl-C away, so that specs can still clean up.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL, Cloneflags: cloneFlags}

	started := make(chan error)
	go func() {
		// Pdeathsig follows the parent thread, so keep that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(d.exited)
		err := host.enter(cmd.Start)
		if started <- err; err == nil {
			_ = cmd.Wait() // The log tells why it ended.
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("starting %s: %w", name, err)
	}
	d.process = cmd.Process
	c.daemons = append(c.daemons, d)
	return d, nil
}

func (d *daemon) kill() {
	d.killed = true
	_ = d.process.Kill() // It fails only if the process has ended.
	<-d.exited
}

func (d *daemon) logTail() string {
	log, _ := os.ReadFile(d.log)
	return fmt.Sprintf("the log of %s ends:\n%s", d.name, log[max(0, len(log)-logTailBytes):])
}

// Crashed returns an error for each component that ended without being asked to.
func (c *Cluster) Crashed() (err error) {
	for _, d := range c.daemons {
		select {
		case <-d.exited:
			if !d.killed {
				err = errors.Join(err, fmt.Errorf("%s exited; %s", d.name, d.logTail()))
			}
		default:
		}
	}
	return err
}

// await retries check until it passes. A failure quotes the log of the daemon that is awaited.
func (c *Cluster) await(ctx context.Context, awaited *daemon, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		if err := c.Crashed(); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w; %s", ctx.Err(), err, awaited.logTail())
		case <-time.After(200 * time.Millisecond):
		}
	}
}
