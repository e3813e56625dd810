# Release archives of the kubectl plugin. See docs/plugin.md.
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
DIST ?= bin/dist
RELEASE_FLAGS ?= -trimpath

.PHONY: archives

archives: ## Build the kubectl plugin's archives for PLATFORMS into DIST.
	@mkdir -p "$(DIST)"; stage=$$(mktemp -d); trap 'rm -rf "$$stage"' EXIT; \
	for platform in $(PLATFORMS); do \
		export GOOS=$${platform%/*} GOARCH=$${platform#*/}; \
		program=kubectl-webhookready$$(go env GOEXE) completer=kubectl_complete-webhookready$$(go env GOEXE); \
		archive="$(DIST)/kubectl-webhookready_$(VERSION)_$${GOOS}_$${GOARCH}.tar.gz"; \
		echo "Building $$archive"; \
		go build $(RELEASE_FLAGS) -ldflags='-s -w -X main.version=$(VERSION)' -o "$$stage/$$program" ./cmd/kubectl-webhookready; \
		ln -f "$$stage/$$program" "$$stage/$$completer"; cp LICENSE "$$stage"; \
		tar -czf "$$archive" -C "$$stage" "$$program" "$$completer" LICENSE; \
	done; \
	cd "$(DIST)"; $$(command -v sha256sum || echo shasum -a 256) kubectl-webhookready_$(VERSION)_*.tar.gz > SHA256SUMS
