# The real-cluster suite. See docs/e2e.md.
LABELS ?= !bench && !soak
FOCUS ?=
E2E_TIMEOUT ?= 3h

# Runs the specs whose labels match $(1). With no package argument, go test prints as it goes.
run-e2e = cd test/e2e && go test -tags e2e -timeout=0 -ginkgo.timeout=$(E2E_TIMEOUT) -ginkgo.v -ginkgo.silence-skips \
	-ginkgo.fail-on-empty -ginkgo.label-filter='$(1)' $(if $(FOCUS),-ginkgo.focus='$(FOCUS)')

.PHONY: e2e e2e-ci bench

e2e: ## Run the real-cluster suite, or the specs that LABELS and FOCUS select. Needs root.
	@$(call run-e2e,$(LABELS))

e2e-ci: E2E_TIMEOUT = 15m
e2e-ci: ## Run the real-cluster specs labelled ci.
	@$(call run-e2e,ci)

bench: ## Compare this library with the stock checks, and rewrite the figures in docs/benchmarks.md. Needs root.
	@$(call run-e2e,bench)
