// Command kubectl-webhookready tells whether the API server can call a
// cluster's webhooks, and waits until it can.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // Kubeconfigs may name it.
	"k8s.io/klog/v2"

	"github.com/webhookready/webhookready/internal/plaintext"
)

// exitCode is an error so that a command can return it.
type exitCode int

const (
	exitCallable    exitCode = 0
	exitNotCallable exitCode = 1
	exitUsage       exitCode = 2
	exitCannotTell  exitCode = 3
)

func (c exitCode) Error() string { return fmt.Sprintf("exit status %d", int(c)) }

const (
	// completerName is the program that kubectl runs to complete a plugin's arguments.
	completerName  = "kubectl_complete-webhookready"
	maxErrorLength = 4096
)

type streams struct {
	in       io.Reader
	out, err io.Writer
}

func main() {
	// client-go would log the cluster's words unescaped. Every failure is in the report.
	klog.SetLogger(logr.Discard())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends even a read of the terminal.
	os.Exit(int(run(ctx, os.Args, streams{os.Stdin, os.Stdout, os.Stderr})))
}

func run(ctx context.Context, argv []string, io streams) exitCode {
	args := argv[1:]
	if strings.TrimSuffix(filepath.Base(argv[0]), ".exe") == completerName {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	root := newRootCommand()
	root.SetArgs(args)
	root.SetIn(io.in)
	root.SetOut(io.out)
	root.SetErr(io.err)

	err := root.ExecuteContext(ctx)
	code := exitCallable
	if err == nil || errors.As(err, &code) {
		return code
	}
	_, _ = fmt.Fprintf(io.err, "error: %s\n", plaintext.Line(strings.Join(strings.Fields(err.Error()), " "), maxErrorLength))
	return exitUsage
}
