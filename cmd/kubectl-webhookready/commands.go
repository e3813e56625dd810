package main

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/inspect"
)

// version is set by the release build.
var version string

const targetHelp = `TARGET is deployment/NAME, service/NAME, mutatingwebhookconfiguration/NAME,
validatingwebhookconfiguration/NAME or crd/NAME.

Nothing is stored in the cluster: every write is a dry run.

Exit status: 0 callable, 1 not callable, 2 bad usage or input, 3 cannot tell.`

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "kubectl-webhookready",
		Short:         "Tell whether the API server can call a cluster's webhooks",
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl webhookready"},
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	cluster := newClusterFlags(root)
	root.AddCommand(newCheckCommand(cluster), newWaitCommand(cluster), newVersionCommand())
	return root
}

func newCheckCommand(cluster *clusterFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check [TARGET]",
		Short: "Explain whether the API server can call each webhook",
		Long: "Explain, for each webhook entry and CRD conversion, whether the API server can call it,\n" +
			"and if not the cause, the evidence and the fix. Without a TARGET, check the whole cluster.\n\n" + targetHelp,
		Example: "  kubectl webhookready check\n  kubectl webhookready check -n widget-system deployment/widget-controller-manager",
	}
	// A webhook's own timeout can be 30 s, and the API server's error comes only after it.
	flags := newInspectFlags(cmd, cluster, time.Minute)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return flags.run(cmd, args, func(ctx context.Context, inspector *inspect.Inspector) (*inspect.Result, error) {
			report := inspector.Check(ctx)
			if obstacles := report.Obstacles(); len(obstacles) > 0 && obstacles[0].Reason == diagnosis.TargetMissing && obstacles[0].Severity == inspect.Fault {
				return report, exitUsage
			}
			return report, exitCodeOf(report)
		})
	}
	return cmd
}

func newWaitCommand(cluster *clusterFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait TARGET",
		Short: "Wait until the API server can call the target's webhooks",
		Long: "Wait until the rollout is complete and several calls in a row have gone through the API server.\n" +
			"The target need not exist yet. On timeout, print what check would.\n\n" + targetHelp,
		Example: "  kubectl webhookready wait -n widget-system deployment/widget-controller-manager --timeout 2m\n" +
			"  kubectl webhookready wait validatingwebhookconfiguration/policy -f forbidden-pod.yaml --expect-denied",
	}
	flags := newInspectFlags(cmd, cluster, 5*time.Minute)
	cmd.Flags().IntVar(&flags.options.Calls, "calls", inspect.DefaultCalls, "How many calls in a row must pass")
	cmd.Flags().BoolVar(&flags.options.AcceptInferred, "accept-inferred", false,
		"Where no call through the Service can be seen, settle for the API server reaching every pod")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 || args[0] == "" {
			return errors.New("wait needs a TARGET, such as deployment/NAME")
		}
		if flags.options.Calls < 1 {
			return errors.New("--calls must be at least 1")
		}
		progress := newProgress(cmd.ErrOrStderr())
		flags.options.Progress = progress.show
		return flags.run(cmd, args, func(ctx context.Context, inspector *inspect.Inspector) (*inspect.Result, error) {
			report := inspector.Wait(ctx)
			progress.finish(report, ctx.Err())
			return report, exitCodeOf(report)
		})
	}
	return cmd
}

func exitCodeOf(report *inspect.Result) exitCode {
	switch {
	case report.Verdict == inspect.Callable:
		return exitCallable
	case report.Verdict == inspect.NotCallable:
		return exitNotCallable
	case slices.ContainsFunc(report.Obstacles(), func(f inspect.Finding) bool { return f.Reason == diagnosis.ManifestRejected }):
		return exitUsage
	}
	return exitCannotTell
}

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "version",
		Short:             "Print the plugin's version",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		Run: func(cmd *cobra.Command, _ []string) {
			name := version
			if info, known := debug.ReadBuildInfo(); name == "" && known {
				name = info.Main.Version
			}
			cmd.Println("kubectl-webhookready", name)
		},
	}
}
