//go:build linux

package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// state is a cluster's directory. A janitor process removes it, and the cgroups
// of the same name, when its standard input closes: the kernel closes that even
// if this process is killed.
type state struct {
	dir        string
	agent      string
	janitor    *exec.Cmd
	lifeline   io.Closer
	complaints strings.Builder
}

func newState(ctx context.Context) (*state, error) {
	agent, err := Build(ctx, "test/cluster/internal/agent")
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "webhookready-e2e-")
	if err != nil {
		return nil, err
	}
	s := &state{dir: dir, agent: agent, janitor: exec.Command(agent, "janitor", dir)}
	s.janitor.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	s.janitor.Stderr = &s.complaints
	if s.lifeline, err = s.janitor.StdinPipe(); err == nil {
		err = s.janitor.Start()
	}
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	if err := os.Mkdir(s.path("logs"), 0o700); err != nil {
		return nil, errors.Join(err, s.remove())
	}
	return s, nil
}

func (s *state) path(elements ...string) string {
	return filepath.Join(s.dir, filepath.Join(elements...))
}

func (s *state) write(files map[string][]byte) error {
	for name, content := range files {
		path := s.path(name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, content, 0o600)); err != nil {
			return err
		}
	}
	return nil
}

func (s *state) remove() error {
	if err := errors.Join(s.lifeline.Close(), s.janitor.Wait()); err != nil {
		return fmt.Errorf("removing %s: %w: %s", s.dir, err, s.complaints.String())
	}
	return nil
}
