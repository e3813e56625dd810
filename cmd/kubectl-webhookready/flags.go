package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/webhookready/webhookready/internal/inspect"
	"github.com/webhookready/webhookready/internal/manifest"
)

// completionPatience keeps the shell from hanging on a cluster that is away.
const completionPatience = 3 * time.Second

// clusterFlags are kubectl's own: --kubeconfig, --context, -n, --as and the rest.
type clusterFlags struct {
	rules     *clientcmd.ClientConfigLoadingRules
	overrides clientcmd.ConfigOverrides
}

func newClusterFlags(root *cobra.Command) *clusterFlags {
	f := &clusterFlags{rules: clientcmd.NewDefaultClientConfigLoadingRules()}
	flags, names := root.PersistentFlags(), clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	flags.StringVar(&f.rules.ExplicitPath, clientcmd.RecommendedConfigPathFlag, "", "Path to the kubeconfig file to use")
	clientcmd.BindOverrideFlags(&f.overrides, flags, names)
	_ = root.RegisterFlagCompletionFunc(clientcmd.FlagContext, func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		config, _ := f.loader().RawConfig()
		return slices.Sorted(maps.Keys(config.Contexts)), cobra.ShellCompDirectiveNoFileComp
	})
	_ = root.RegisterFlagCompletionFunc(clientcmd.FlagNamespace, func(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
		return f.names(cmd.Context(), "namespace"), cobra.ShellCompDirectiveNoFileComp
	})
	return f
}

func (f *clusterFlags) loader() clientcmd.ClientConfig {
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(f.rules, &f.overrides)
}

func (f *clusterFlags) inspector(options inspect.Options) (*inspect.Inspector, error) {
	loader := f.loader()
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured: pass --kubeconfig, or set KUBECONFIG")
	} else if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	if options.Namespace, _, err = loader.Namespace(); err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	return inspect.New(config, options)
}

func (f *clusterFlags) names(ctx context.Context, kind string) []string {
	inspector, err := f.inspector(inspect.Options{})
	if err != nil {
		return nil
	}
	defer inspector.Close()
	ctx, cancel := context.WithTimeout(ctx, completionPatience)
	defer cancel()
	return inspector.Names(ctx, kind)
}

func (f *clusterFlags) completeTarget(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	var candidates []string
	directive := cobra.ShellCompDirectiveNoFileComp
	if kind, _, named := strings.Cut(typed, "/"); named {
		for _, name := range f.names(cmd.Context(), kind) {
			candidates = append(candidates, kind+"/"+name)
		}
	} else {
		directive |= cobra.ShellCompDirectiveNoSpace
		for _, kind := range inspect.TargetKinds() {
			candidates = append(candidates, kind+"/")
		}
	}
	return slices.DeleteFunc(candidates, func(candidate string) bool { return !strings.HasPrefix(candidate, typed) }), directive
}

// inspectFlags are what check and wait share.
type inspectFlags struct {
	cluster *clusterFlags
	options inspect.Options
	files   []string
	output  string
	timeout time.Duration
}

func newInspectFlags(cmd *cobra.Command, cluster *clusterFlags, timeout time.Duration) *inspectFlags {
	f := &inspectFlags{cluster: cluster}
	flags := cmd.Flags()
	flags.StringArrayVarP(&f.files, "filename", "f", nil, "Dry-run the manifests in this file or directory, or - for stdin, in place of the canary and the probes")
	flags.BoolVar(&f.options.ExpectDenied, "expect-denied", false, "Demand that a webhook refuses each manifest, which proves an entry whose failurePolicy is Ignore")
	flags.BoolVar(&f.options.NoProbes, "no-probes", false, "Send no dry run but the canary's and the manifests'")
	flags.StringVarP(&f.output, "output", "o", "text", "Output format: text or json")
	flags.DurationVar(&f.timeout, "timeout", timeout, "How long to go on, such as 90s or 5m")
	_ = cmd.MarkFlagFilename("filename", manifest.Extensions()...)
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(slices.Sorted(maps.Keys(printers)), cobra.ShellCompDirectiveNoFileComp))
	cmd.Args, cmd.ValidArgsFunction = cobra.MaximumNArgs(2), cluster.completeTarget
	return f
}

// run reads all input before the first request, then prints what the command found.
func (f *inspectFlags) run(cmd *cobra.Command, args []string, do func(context.Context, *inspect.Inspector) (*inspect.Result, error)) error {
	printer, known := printers[f.output]
	if !known {
		return fmt.Errorf("the output format %q is not text or json", f.output)
	}
	if f.timeout <= 0 {
		return errors.New("--timeout must be more than 0")
	}
	if len(args) == 2 && strings.Contains(args[0], "/") {
		return errors.New("give one TARGET at a time")
	}
	var err error
	// As with kubectl, "deployment NAME" is "deployment/NAME".
	if f.options.Target, err = inspect.ParseTarget(strings.Join(args, "/")); err != nil {
		return err
	}
	for _, name := range f.files {
		objects, err := readManifests(name, cmd.InOrStdin())
		if err != nil {
			return err
		}
		f.options.Manifests = append(f.options.Manifests, objects...)
	}
	inspector, err := f.cluster.inspector(f.options)
	if err != nil {
		return err
	}
	defer inspector.Close()

	ctx, cancel := context.WithTimeout(cmd.Context(), f.timeout)
	defer cancel()
	report, code := do(ctx, inspector)
	if err := printer(cmd.OutOrStdout(), report); err != nil {
		return fmt.Errorf("writing the report: %w", err)
	}
	return code
}

func readManifests(name string, stdin io.Reader) ([]*unstructured.Unstructured, error) {
	if name == "-" {
		return readStream("stdin", stdin)
	}
	files, err := manifest.Files(name)
	if err != nil {
		return nil, err
	}
	var all []*unstructured.Unstructured
	for _, file := range files {
		// kubebuilder keeps a kustomization beside its samples.
		if file != name && strings.HasPrefix(filepath.Base(file), "kustomization.") {
			continue
		}
		objects, err := readFile(file)
		if err != nil {
			return nil, err
		}
		all = append(all, objects...)
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("the directory %s holds no .yaml, .yml or .json file", name)
	}
	return all, nil
}

func readFile(name string) ([]*unstructured.Unstructured, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return readStream(name, file)
}

func readStream(name string, r io.Reader) ([]*unstructured.Unstructured, error) {
	objects, err := manifest.Read(r)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", name, err)
	}
	return objects, nil
}
