#!/usr/bin/env bash
# Compares the public packages with those of a base commit, and fails on any
# incompatible change. The default base is where HEAD left origin's default
# branch or, if it has not left it, HEAD's parent.
set -euo pipefail
cd "$(dirname "$0")/.."

# For the first push of a branch, GitHub gives a commit of all zeros.
if (($#)) && [[ ! $1 =~ ^0+$ ]]; then
	base=$(git rev-parse --verify "$1^{commit}")
else
	base=$(git merge-base HEAD origin/HEAD 2>/dev/null || git merge-base HEAD origin/main 2>/dev/null || true)
	if [[ -z $base || $base == "$(git rev-parse HEAD)" ]]; then
		base=$(git rev-parse --verify --quiet HEAD^ 2>/dev/null || true)
	fi
fi
if [[ -z $base ]] || ! git cat-file -e "$base:go.mod" 2>/dev/null; then
	echo "apidiff: there is no earlier version of the module to compare with"
	exit
fi

old=$(mktemp -d)
trap 'rm -rf "$old"' EXIT
git archive "$base" | tar -x -C "$old"

apidiff=$(hack/tool.sh apidiff)/apidiff
packages=$(go -C "$old" list -e -f '{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}' ./... | sed -E '\#/(internal|test)(/|$)#d')

status=0
for package in $packages; do
	if ! go list "$package" >/dev/null 2>&1; then
		changes="- the package is gone"
	else
		(cd "$old" && "$apidiff" -w "$old/api.export" "$package")
		changes=$("$apidiff" -incompatible "$old/api.export" "$package")
	fi
	if [[ -n $changes ]]; then
		printf '%s\n%s\n' "$package" "$changes"
		status=1
	fi
done
((status)) || echo "apidiff: no incompatible change since ${base:0:12}"
exit $status
