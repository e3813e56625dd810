#!/usr/bin/env bash
# Runs go test in the current module on another release of controller-runtime.
# It upgrades a copy of go.mod, so the checkout stays as it is.
set -euo pipefail

version=${1:?usage: $0 VERSION [go test arguments]}
shift

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp go.mod go.sum "$scratch"

echo "Testing $(go list -m) on controller-runtime $version"
go get -modfile="$scratch/go.mod" "sigs.k8s.io/controller-runtime@$version"
go test -modfile="$scratch/go.mod" -mod=mod "$@"
