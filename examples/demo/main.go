// Command demo starts the example operator with three readiness checks, behind
// a Service whose routes lag, and writes a Widget the moment each says Ready.
// Run it with make demo.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"text/tabwriter"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	stock "sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	"github.com/webhookready/webhookready/envtest"
	"github.com/webhookready/webhookready/examples/internal/operator"
	"github.com/webhookready/webhookready/readiness"
)

const maxLag = 20 * time.Second

// contender is one idea of what Ready means.
type contender struct {
	name, meaning string
	server        func(envtest.Container) operator.Server
}

var contenders = []contender{
	{"Ping", "what kubebuilder scaffolds", func(c envtest.Container) operator.Server {
		return operator.Ping(c.Webhook)
	}},
	{"StartedChecker", "the best that controller-runtime offers", func(c envtest.Container) operator.Server {
		return operator.Started(c.Webhook)
	}},
	{"webhookready", "this library", func(c envtest.Container) operator.Server {
		return operator.WebhookReady(c.Webhook, readiness.Options{Config: c.Config, Dial: c.Dial})
	}},
}

func main() {
	lag := flag.Duration("lag", 2*time.Second, "How late kube-proxy applies each change.")
	manifests := flag.String("manifests", "config", "The directory of the example's manifests.")
	verbose := flag.Bool("v", false, "Show the operator's log.")
	flag.Parse()

	logger := zap.New()
	if !*verbose {
		logger = logr.Discard()
		log.SetOutput(io.Discard)
	}
	ctrl.SetLogger(logger)
	klog.SetLogger(logger)

	if err := run(ctrl.SetupSignalHandler(), os.Stdout, *manifests, *lag); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, manifestDir string, lag time.Duration) (err error) {
	if lag < 0 || lag > maxLag {
		return fmt.Errorf("-lag=%s: want from 0s to %s", lag, maxLag)
	}
	manifests, err := envtest.ReadManifests(manifestDir)
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "Starting etcd and kube-apiserver...")
	env, err := envtest.Start(&stock.Environment{Scheme: operator.NewScheme(), ControlPlaneStartTimeout: 2 * time.Minute})
	if err != nil {
		return err
	}
	defer func() {
		fmt.Fprintln(out, "\nStopping...")
		err = errors.Join(err, env.Stop())
	}()
	fmt.Fprintf(out, "The API server is real. kubelet and kube-proxy are stand-ins, and routes lag by %s.\n", lag)

	results := make([]result, len(contenders))
	for i, contender := range contenders {
		fmt.Fprintf(out, "\n%s (%s)\n", contender.name, contender.meaning)
		race := &race{env: env, contender: contender, timeline: &timeline{out: out}}
		if results[i], err = race.run(ctx, manifests, lag); err != nil {
			return fmt.Errorf("%s: %w", contender.name, err)
		}
	}

	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "\nCHECK\tREADY AT\tFIRST WRITE\tFAILED WRITES\tFIRST SUCCESS AT")
	for i, result := range results {
		first := "passed"
		if result.failedWrites > 0 {
			first = "FAILED"
		}
		fmt.Fprintf(table, "%s\t%.2f s\t%s\t%d\t%.2f s\n", contenders[i].name, result.ready.Seconds(), first, result.failedWrites, result.admitted.Seconds())
	}
	return table.Flush()
}
