version: "2"
run:
  build-tags: [e2e]
  allow-parallel-runners: true
linters:
  default: standard
  enable:
  - asasalint
  - bidichk
  - bodyclose
  - copyloopvar
  - durationcheck
  - errorlint
  - ginkgolinter
  - gocritic
  - intrange
  - loggercheck
  - makezero
  - misspell
  - nilnesserr
  - nolintlint
  - nosprintfhostport
  - revive
  - unconvert
  - unparam
  - usestdlibvars
  - wastedassign
  settings:
    ginkgolinter:
      forbid-focus-container: true
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
      - name: context-keys-type
      - name: error-naming
      - name: error-return
      - name: exported
        arguments: [disableStutteringCheck]
      - name: indent-error-flow
      - name: package-comments
      - name: receiver-naming
      - name: superfluous-else
      - name: unreachable-code
      - name: var-declaration
    staticcheck:
      dot-import-whitelist: [github.com/onsi/ginkgo/v2, github.com/onsi/gomega]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/webhookready/webhookready]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
