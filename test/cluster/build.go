//go:build linux

package cluster

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
)

// Root returns the directory of the checkout.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(file, "..", "..", "..")
}

// Build compiles the main package in dir, relative to [Root], into a static
// binary under bin/e2e, and returns its path.
func Build(ctx context.Context, dir string) (string, error) {
	binary := filepath.Join(Root(), "bin", "e2e", dir, filepath.Base(dir))
	build := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", binary, ".")
	build.Dir = filepath.Join(Root(), dir)
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	_, err := Output(build)
	return binary, err
}
