#!/usr/bin/env bash
# Prints the directory that holds a pinned tool set, installing it on first use.
# Needs no root. Everything but that directory goes to stderr.
#
# Looks in this order: KUBEBUILDER_ASSETS (for envtest and kubernetes), the
# cache, micromamba with conda-forge alone, then the Go module proxy.
# WEBHOOKREADY_TOOLS moves the cache.
set -euo pipefail

readonly kubernetes=1.34.3 etcd=3.4.16 helm3=3.15.1 helm4=4.2.0 kustomize=5.8.1 golangci_lint=2.12.2
readonly setup_envtest=v0.25.3 envtest_assets=1.34.1
readonly apidiff=v0.0.0-20261121134650-e1094eeca1b5

say() { echo "tool.sh: $*" >&2; }
die() { say "$@"; exit 1; }

name=${1:-}
packages=() module=
case $name in
envtest)
	version=$kubernetes binaries=(kube-apiserver etcd)
	packages=("kubernetes-server=$kubernetes" "etcd=$etcd")
	module=sigs.k8s.io/controller-runtime/tools/setup-envtest@$setup_envtest
	;;
kubernetes)
	version=$kubernetes binaries=(kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubectl etcd)
	packages=(kubernetes-{server,node,client}"=$kubernetes" "etcd=$etcd")
	;;
helm3) version=$helm3 binaries=(helm) packages=("kubernetes-helm=$helm3") module=helm.sh/helm/v3/cmd/helm@v$helm3 ;;
helm4) version=$helm4 binaries=(helm) packages=("kubernetes-helm=$helm4") module=helm.sh/helm/v4/cmd/helm@v$helm4 ;;
kustomize) version=$kustomize binaries=(kustomize) packages=("kustomize=$kustomize") module=sigs.k8s.io/kustomize/kustomize/v5@v$kustomize ;;
golangci-lint)
	version=$golangci_lint binaries=(golangci-lint) packages=("golangci-lint=$golangci_lint")
	module=github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$golangci_lint
	;;
apidiff) version=$apidiff binaries=(apidiff) module=golang.org/x/exp/cmd/apidiff@$apidiff ;;
*)
	echo "usage: $0 envtest|kubernetes|helm3|helm4|kustomize|golangci-lint|apidiff" >&2
	exit 2
	;;
esac

complete() {
	local binary
	for binary in "${binaries[@]}"; do
		[[ -x $1/$binary ]] || return 1
	done
}

if [[ -n ${KUBEBUILDER_ASSETS:-} && $name =~ ^(envtest|kubernetes)$ ]]; then
	if complete "$KUBEBUILDER_ASSETS"; then
		cd "$KUBEBUILDER_ASSETS" && pwd
		exit
	fi
	say "KUBEBUILDER_ASSETS=$KUBEBUILDER_ASSETS lacks one of: ${binaries[*]}; using the cache instead"
fi

cache=${WEBHOOKREADY_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/webhookready}
mkdir -p "$cache"
cache=$(cd "$cache" && pwd)
link=$cache/$name-$version

from_conda_forge() {
	((${#packages[@]})) && command -v micromamba >/dev/null || return 1
	say "installing ${packages[*]} from conda-forge into $cache"
	micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${packages[@]}" >&2
}

from_go() {
	[[ -n $module ]] || return 1
	say "building $module into $cache, which can take a few minutes"
	CGO_ENABLED=0 GOBIN=$1/bin go install "$module" >&2 || return 1
	if [[ $name == envtest ]]; then
		say "downloading kube-apiserver and etcd $envtest_assets with setup-envtest"
		local assets
		assets=$("$1/bin/setup-envtest" use "$envtest_assets" --bin-dir "$1/assets" --print path) || return 1
		cp "$assets"/* "$1/bin/"
		chmod -R u+w "$1/assets" && rm -rf "$1/assets"
	fi
}

# Each run installs into a directory of its own and publishes it with one
# symlink, so nobody sees half an installation and no lock can go stale.
if ! complete "$link/bin"; then
	staging=$(mktemp -d "$link.XXXXXX")
	trap '[[ $link -ef $staging/env ]] || rm -rf "$staging"' EXIT
	from_conda_forge "$staging/env" || from_go "$staging/env" ||
		die "cannot install $name. Install micromamba (from the micromamba-releases of mamba-org, or the conda-forge package micromamba), or put ${binaries[*]} in $link/bin"
	complete "$staging/env/bin" || die "the installation of $name lacks one of: ${binaries[*]}"
	complete "$link/bin" || ln -sfn "$staging/env" "$link"
fi
echo "$link/bin"
