SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := help

MODULES := . examples
NEWEST_CONTROLLER_RUNTIME ?= v0.25.3
# The suites mostly wait, so more of them run at once than there are cores. Vetting is make vet's.
TESTFLAGS ?= -count=1 -timeout=20m -p=3 -vet=off
FUZZTIME ?= 20s

# All but the race detector shares one set of cached builds.
export CGO_ENABLED := 0

# Starts a recipe that needs kube-apiserver and etcd.
with-envtest = KUBEBUILDER_ASSETS=$$(hack/tool.sh envtest); export KUBEBUILDER_ASSETS;
# Runs $(1) in every module, and fails at the end if it failed in any.
each-module = status=0; for module in $(MODULES); do (cd $$module && $(1)) || status=1; done; exit $$status

.PHONY: help demo test test-newest lint vet fuzz apidiff simulate

help: ## List the targets.
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  %-14s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

demo: ## Race Ping, StartedChecker and this library against 2 s of routing lag.
	@echo "Finding kube-apiserver and etcd..."
	@$(with-envtest) \
	echo "Building the demo (a few minutes the first time)..."; \
	go -C examples build -o ../bin/demo ./demo; \
	cd examples && exec ../bin/demo

test: ## Run every suite of both modules with the race detector. Needs no root.
	@$(with-envtest) $(call each-module,CGO_ENABLED=1 go test -race $(TESTFLAGS) ./...)

test-newest: ## Run the packages' own suites on the newest controller-runtime.
	@$(with-envtest) $(call each-module,"$(CURDIR)/hack/test-with.sh" $(NEWEST_CONTROLLER_RUNTIME) $(TESTFLAGS) $$(go list ./... | grep -v /test/))

# Cached findings name absolute paths, so checkouts cannot share them.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/lint-cache
lint: ## Run golangci-lint on both modules.
	@lint=$$(hack/tool.sh golangci-lint)/golangci-lint; \
	$(call each-module,"$$lint" run --config "$(CURDIR)/.golangci.yml" ./...)

vet: ## Run go vet on both modules.
	@$(call each-module,go vet -tags e2e ./...)

fuzz: ## Run each fuzz target for FUZZTIME.
	@hack/fuzz.sh $(FUZZTIME)

apidiff: ## Fail on incompatible API changes since BASE (default: where HEAD left origin).
	@hack/apidiff.sh $(BASE)

simulate: ## Check the decisions' invariants over 100,000 seeded schedules.
	WEBHOOKREADY_SCHEDULES=100000 go test ./internal/proof -count=1 -timeout=0 -ginkgo.label-filter=simulation

-include test/e2e.mk cmd/plugin.mk
