#!/usr/bin/env bash
# Runs every fuzz target in turn, since go test fuzzes only one at a time.
set -euo pipefail
cd "$(dirname "$0")/.."

time=${1:?usage: $0 TIME_PER_TARGET}
targets=$(grep -rEo --include='*_test.go' '^func Fuzz\w*' . | sort)
while IFS=: read -r file declaration; do
	target=${declaration#func }
	echo "Fuzzing $target in ${file%/*} for $time"
	go -C "${file%/*}" test -run '^$' -fuzz "^$target\$" -fuzztime "$time" . </dev/null
done <<<"$targets"
