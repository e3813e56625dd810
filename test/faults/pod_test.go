package faults_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/webhookready/webhookready/envtest"
	"github.com/webhookready/webhookready/readiness"
)

const (
	admittedLabel = "admitted"

	// delay stands for the 15 s of Limits.Delay. A pod's first reads must fit into it.
	delay = time.Second
	// never is a limit that no spec reaches.
	never = time.Hour
	// pastTheLimit is long enough for a pod to become Ready if only delay holds it back.
	pastTheLimit = delay + 200*time.Millisecond
	// someProbes is long enough for kubelet to see a pod fail.
	someProbes = 300 * time.Millisecond
)

var (
	// impatient pods are Ready after delay unless something blocks them.
	impatient = readiness.Limits{Delay: delay, InstallDelay: delay}
	// freshInstall pods wait for a proof, as those of a new installation do.
	freshInstall = readiness.Limits{Delay: delay, InstallDelay: never, InstallWindow: never}
	// patient pods are Ready only by a proof. They do not name faults that look like lag.
	patient = readiness.Limits{Delay: never, InstallDelay: never}
)

// program is an operator's main function, in the parts that specs change.
type program struct {
	paths []string
	// stock uses controller-runtime's server and StartedChecker.
	stock bool
	// configure runs first, and setUp just before the manager starts.
	configure func(*envtest.Container, *readiness.Options)
	wrap      func(webhook.Server) webhook.Server
	setUp     func(manager.Manager) error
	// before runs before the program does.
	before func(*pod)
}

type pod struct {
	*envtest.Pod
	site *site
	// server is nil in a stock pod.
	server  *readiness.Server
	manager manager.Manager
	port    int
	log     *gbytes.Buffer
	started time.Time
}

// start returns once a pod that runs s.program has set its manager up.
func (s *site) start(ctx context.Context, limits readiness.Limits) *pod {
	GinkgoHelper()
	p, program := &pod{site: s, log: gbytes.NewBuffer()}, s.program
	if limits.DrainMax == 0 {
		limits.DrainMax = time.Millisecond
	}
	created, setUp := make(chan struct{}), make(chan error, 1)
	p.Pod = must(s.StartPod(ctx, func(ctx context.Context, container envtest.Container) error {
		<-created
		err := p.setUp(program, container, limits)
		if setUp <- err; err != nil {
			return err
		}
		if p.server != nil {
			ctx = p.server.DrainContext(ctx)
		}
		return p.manager.Start(ctx)
	}, envtest.PodOptions{ProbePeriod: 50 * time.Millisecond}))
	if program.before != nil {
		program.before(p)
	}
	p.started = time.Now()
	close(created)
	Expect(<-setUp).To(Succeed())
	return p
}

func (p *pod) setUp(program program, container envtest.Container, limits readiness.Limits) (err error) {
	logger := funcr.New(func(_, line string) { fmt.Fprintln(io.MultiWriter(p.log, GinkgoWriter), container.Pod, line) }, funcr.Options{})
	options := readiness.Options{Config: container.Config, Dial: container.Dial, Limits: limits, Logger: logger}
	if program.configure != nil {
		program.configure(&container, &options)
	}
	p.port = container.Webhook.Port
	server := webhook.NewServer(container.Webhook)
	check := server.StartedChecker()
	if !program.stock {
		p.server = readiness.NewServer(container.Webhook, options)
		server, check = p.server, p.server.Check
	}
	if program.wrap != nil {
		server = program.wrap(server)
	}
	container.Manager.WebhookServer = server
	if p.manager, err = manager.New(container.Config, container.Manager); err != nil {
		return err
	}
	for _, path := range program.paths {
		p.register(path)
	}
	if program.setUp != nil {
		if err := program.setUp(p.manager); err != nil {
			return err
		}
	}
	return p.manager.AddReadyzCheck("webhook", check)
}

// startReady returns a pod that has proved its webhooks.
func (s *site) startReady(ctx context.Context) *pod {
	GinkgoHelper()
	return s.start(ctx, readiness.Limits{Delay: 10 * delay, InstallDelay: never, InstallWindow: never}).awaitReady(ctx)
}

func (p *pod) awaitReady(ctx context.Context) *pod {
	GinkgoHelper()
	Eventually(p.Pod).WithContext(ctx).Should(envtest.BeReady())
	return p
}

func (p *pod) register(path string) {
	var handler http.Handler = http.HandlerFunc(convertGadgets)
	if path != convertPath {
		handler = &admission.Webhook{Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response {
			if path != mutatePath {
				return admission.Allowed("")
			}
			return admission.Patched("", webhook.JSONPatchOp{Operation: "add", Path: "/metadata/labels", Value: map[string]string{admittedLabel: "true"}})
		})}
	}
	p.manager.GetWebhookServer().Register(path, handler)
}

func convertGadgets(w http.ResponseWriter, r *http.Request) {
	var review apiextensionsv1.ConversionReview
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil || review.Request == nil {
		http.Error(w, "not a ConversionReview", http.StatusBadRequest)
		return
	}
	review.Response = &apiextensionsv1.ConversionResponse{UID: review.Request.UID, Result: metav1.Status{Status: metav1.StatusSuccess}}
	for _, raw := range review.Request.Objects {
		gadget := &unstructured.Unstructured{}
		if err := gadget.UnmarshalJSON(raw.Raw); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		gadget.SetAPIVersion(review.Request.DesiredAPIVersion)
		review.Response.ConvertedObjects = append(review.Response.ConvertedObjects, runtime.RawExtension{Object: gadget})
	}
	review.Request = nil
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review)
}

// events returns what kubectl describe pod shows, a line for each Event.
func (p *pod) events(ctx context.Context) ([]string, error) {
	list := &corev1.EventList{}
	err := env.Client.List(ctx, list, client.InNamespace(p.site.Namespace), client.MatchingFields{"involvedObject.name": p.Name().Name})
	lines := make([]string, len(list.Items))
	for i, event := range list.Items {
		lines[i] = event.Type + " " + event.Reason + ": " + event.Message
	}
	return lines, err
}

// findings returns the latest results, a line for each finding.
func (p *pod) findings() (lines []string) {
	for _, result := range p.server.Status().Stages {
		for _, finding := range result.Findings {
			lines = append(lines, string(result.Stage)+" "+string(result.Outcome)+" "+finding.Error())
		}
	}
	return lines
}
