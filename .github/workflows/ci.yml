name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  make:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        target: [vet, lint, test, test-newest, apidiff]
    steps:
    - uses: actions/checkout@11bd71901bbe5b1630ceea73d27597364c9af683 # v4.2.2
      with:
        fetch-depth: 0 # apidiff needs the base commit.
        persist-credentials: false
    - uses: actions/setup-go@d35c59abb061a4a6fb18e82ac0862c26744d6ab5 # v5.5.0
      with:
        go-version: "1.26" # What the newest controller-runtime needs.
    - run: make "$TARGET"
      env:
        TARGET: ${{ matrix.target }}
        BASE: ${{ github.event.pull_request.base.sha || github.event.before }}

  # The suite's own cluster needs cgroup v1, which these runners lack.
  e2e:
    name: make e2e-ci on kind
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
    - uses: actions/checkout@11bd71901bbe5b1630ceea73d27597364c9af683 # v4.2.2
      with:
        persist-credentials: false
    - uses: actions/setup-go@d35c59abb061a4a6fb18e82ac0862c26744d6ab5 # v5.5.0
      with:
        go-version: "1.26"
    # hack/tool.sh installs the suite's Kubernetes binaries with it.
    - uses: mamba-org/setup-micromamba@00710c78351b6ed4c3468ea1dbd4c233ac3125ff # 1.8.1
      with:
        init-shell: none
        generate-run-shell: false
    - uses: helm/kind-action@a1b0e391336a6ee6713a0583f8c6240d70863de3 # v1.12.0
      with:
        version: v0.30.0
        cluster_name: kind
    - run: docker build --tag plugin . && docker run --rm plugin version
    - run: make e2e-ci E2E_CONTEXT=kind-kind E2E_LOAD_IMAGE='kind load image-archive'
