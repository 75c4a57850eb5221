#!/usr/bin/env bash
# Prints a directory that holds the programs of one group. It looks, in this order, in
# KUBEBUILDER_ASSETS and PATH, in .tools, at conda-forge or Debian, and at the makers' releases.
# GAR_KUBERNETES_VERSION, such as 1.29 or 1.29.4, chooses the Kubernetes of control-plane and node.
set -euo pipefail

# One release of each supported minor version, oldest first. The last is the default.
KUBERNETES_RELEASES=(1.29.4 1.30.3 1.31.4 1.32.3 1.33.4 1.34.3)
ETCD=3.4.16
HELM3=3.19.0
HELM4=4.2.0
ARGOCD=3.4.3
REDIS=8.8.0
PROMETHEUS=2.42.0
FAKETIME=0.9.8
CARGO_DENY=0.19.0
SHELLCHECK=0.11.0
ACTIONLINT=1.7.12
RUST=1.95

say() { echo "tools.sh: $*" >&2; }
have() { command -v "$1" >/dev/null; }

asked=${GAR_KUBERNETES_VERSION:-}
newest=${KUBERNETES_RELEASES[*]: -1}

kubernetes_release() {
    local release
    if [[ ${asked:-$newest} =~ ^1\.[0-9]+\.[0-9]+$ ]]; then
        echo "${asked:-$newest}"
        return
    fi
    for release in "${KUBERNETES_RELEASES[@]}"; do
        if [[ ${release%.*} == "$asked" ]]; then
            echo "$release"
            return
        fi
    done
    say "GAR_KUBERNETES_VERSION is '$asked'. Give one of ${KUBERNETES_RELEASES[*]%.*}, or a release such as $newest."
    return 2
}

group=${1:-}
folder=$group
own=own/$group
case $group in
kubernetes-versions)
    printf '%s\n' "${KUBERNETES_RELEASES[@]%.*}"
    exit
    ;;
control-plane | node)
    KUBERNETES=$(kubernetes_release)
    folder=control-plane
    if [[ $KUBERNETES != "$newest" ]]; then folder+=-$KUBERNETES; fi
    own+=${asked:+-$asked}
    programs=(etcd kube-apiserver kube-controller-manager kubectl)
    if [[ $group == node ]]; then programs+=(kube-scheduler kubelet); fi
    packages=("etcd=$ETCD" kubernetes-{server,client,node}"=$KUBERNETES")
    ;;
helm3) programs=(helm) packages=("kubernetes-helm=$HELM3") ;;
helm4) programs=(helm) packages=("kubernetes-helm=$HELM4") ;;
argocd) programs=(argocd) packages=("argocd-cli=$ARGOCD") ;;
redis) programs=(redis-server) packages=("redis-server=$REDIS") ;;
prometheus) programs=(prometheus promtool) packages=("prometheus=$PROMETHEUS") ;;
faketime) programs=(faketime) packages=("libfaketime=$FAKETIME") ;;
rust) programs=(cargo cargo-clippy cargo-fmt) packages=("rust=$RUST") ;;
linters)
    programs=(cargo-deny shellcheck actionlint)
    packages=("cargo-deny=$CARGO_DENY" "shellcheck=$SHELLCHECK" "actionlint=$ACTIONLINT")
    ;;
*)
    say "usage: tools.sh control-plane|node|helm3|helm4|argocd|redis|prometheus|faketime|linters|rust|kubernetes-versions"
    exit 2
    ;;
esac

tools=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)/.tools
prefix=$tools/$folder
os=$(uname -s | tr '[:upper:]' '[:lower:]')
arch=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')

# Whether a program is of the Kubernetes version that was asked for. etcd and kubectl serve several.
is_asked_version() {
    [[ -z $asked || ${1##*/} != kube[-l]* || $("$1" --version). == "Kubernetes v$asked"[.+-]* ]]
}

# Links the user's own programs into one directory, if they have the whole group.
link_own() {
    local program path paths=()
    # rustup puts cargo-clippy on PATH even without clippy, which is when this group is asked for.
    [[ $group != rust ]] || return 1
    for program in "${programs[@]}"; do
        path=$(PATH=${KUBEBUILDER_ASSETS:+$KUBEBUILDER_ASSETS:}$PATH type -P "$program") || return 1
        is_asked_version "$path" || return 1
        paths+=("$(cd "$(dirname "$path")" && pwd)/$program")
    done
    if [[ $group == helm? && $("${paths[0]}" version --short) != "v${group#helm}."* ]]; then
        return 1
    fi
    mkdir -p "$tools/$own"
    for path in "${paths[@]}"; do
        # Another test may be starting this program, so a link that is right is left alone.
        [[ $tools/$own/${path##*/} -ef $path ]] || ln -sf "$path" "$tools/$own/"
    done
}

from_conda_forge() {
    local client
    for client in micromamba mamba conda; do
        have "$client" || continue
        say "installing ${packages[*]} with $client"
        rm -rf "$prefix"
        "$client" create --yes --quiet --prefix "$prefix" \
            --override-channels --channel conda-forge "${packages[@]}" >&2 && return
    done
    return 1
}

# conda-forge's Prometheus lacks promtool. Debian's is unpacked, not installed, so it needs no root.
from_debian() (
    have apt-get || return
    say "unpacking ${programs[*]} from the system's packages"
    rm -rf "$prefix"
    mkdir -p "$prefix/bin" "$prefix/apt/partial" && cd "$prefix/apt" || return
    apt=(apt-get -qq -o "Dir::State::Lists=$PWD" -o "Dir::Cache=$PWD" -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update >&2
    for program in "${programs[@]}"; do
        # In older releases the first package brings both programs.
        if [[ ! -x usr/bin/$program ]]; then
            "${apt[@]}" download "$program" >&2 && dpkg-deb --extract "$program"_*.deb . || return
        fi
        cp "usr/bin/$program" "$prefix/bin/" || return
    done
    rm -rf "$prefix/apt"
)

from_packages() {
    if [[ $group == prometheus ]]; then from_debian; else from_conda_forge; fi
}

get() { curl --fail --silent --show-error --location --connect-timeout 20 --retry 2 "$@"; }

# download URL CHECKSUMS_URL PROGRAM...: the download is the program, or an archive that holds it.
download() {
    local url=$1 file=$prefix/download/${1##*/} expected actual program
    # A checksum file is either one bare hash, or a line of "hash name" for each release file.
    expected=$(get "$2" | awk -v name="${url##*/}" 'NF == 1 || $2 == name || $2 == "*" name { print $1 }') || return
    get --create-dirs --output "$file" "$url" || return
    if have sha256sum; then actual=$(sha256sum <"$file"); else actual=$(shasum -a 256 <"$file"); fi
    if [[ ${actual%% *} != "$expected" ]]; then
        say "$url does not match its checksum in $2"
        return 1
    fi
    shift 2
    if [[ $file == *.tar.gz ]]; then
        tar -xzf "$file" -C "$prefix/download" || return
        for program; do
            install "$(find "$prefix/download" -type f -name "$program")" "$prefix/bin/$program" || return
        done
    else
        install "$file" "$prefix/bin/$1" || return
    fi
    rm -rf "$prefix/download"
}

from_makers() {
    local base url program version
    have curl || return
    say "downloading ${programs[*]} from their makers' releases"
    rm -rf "$prefix"
    mkdir -p "$prefix/bin"
    case $group in
    control-plane | node)
        for program in kube-apiserver kube-controller-manager kube-scheduler kubelet kubectl; do
            url=https://dl.k8s.io/release/v$KUBERNETES/bin/$os/$arch/$program
            download "$url" "$url.sha256" "$program" || return
        done
        base=https://github.com/etcd-io/etcd/releases/download/v$ETCD
        download "$base/etcd-v$ETCD-$os-$arch.tar.gz" "$base/SHA256SUMS" etcd
        ;;
    helm?)
        url=https://get.helm.sh/helm-v${packages[0]#*=}-$os-$arch.tar.gz
        download "$url" "$url.sha256sum" helm
        ;;
    argocd)
        base=https://github.com/argoproj/argo-cd/releases/download/v$ARGOCD
        download "$base/argocd-$os-$arch" "$base/cli_checksums.txt" argocd
        ;;
    prometheus)
        base=https://github.com/prometheus/prometheus/releases/download/v$PROMETHEUS
        download "$base/prometheus-$PROMETHEUS.$os-$arch.tar.gz" "$base/sha256sums.txt" prometheus promtool
        ;;
    linters)
        # ShellCheck publishes no checksums, so it has to come from the system's packages.
        have shellcheck && ln -s "$(type -P shellcheck)" "$prefix/bin/" || return
        base=https://github.com/rhysd/actionlint/releases/download/v$ACTIONLINT
        download "$base/actionlint_${ACTIONLINT}_${os}_$arch.tar.gz" \
            "$base/actionlint_${ACTIONLINT}_checksums.txt" actionlint || return
        version=$CARGO_DENY/cargo-deny-$CARGO_DENY-$(uname -m)-unknown-$os-musl
        url=https://github.com/EmbarkStudios/cargo-deny/releases/download/$version.tar.gz
        download "$url" "$url.sha256" cargo-deny
        ;;
    *) return 1 ;;
    esac
}

# Tests call this concurrently: one installs, and the others wait for it.
mkdir -p "$tools"
exec 9>"$tools/$folder.lock"
if have flock; then flock 9; fi

if link_own; then
    echo "$tools/$own"
    exit
fi

# The stamp is written last, so an interrupted install and a changed version both start afresh.
if [[ $(cat "$prefix/stamp" 2>/dev/null) != "${packages[*]}" ]]; then
    if ! from_packages && ! from_makers; then
        rm -rf "$prefix"
        say "could not install ${programs[*]} for $os/$arch."
        say "Put them on PATH, or install micromamba and run this again. Tested with: ${packages[*]}"
        exit 1
    fi
    echo "${packages[*]}" >"$prefix/stamp"
fi
echo "$prefix/bin"
