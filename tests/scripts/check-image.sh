#!/usr/bin/env bash
# Runs the Dockerfile with buildah, pulling nothing, and checks the image that comes out.
# The Rust image is stood in for by this machine's own toolchain, mounted read-only.
set -euo pipefail
cd "$(dirname "$0")/../.."

fail() {
    echo "check-image: $*" >&2
    exit 1
}
[[ $EUID == 0 ]] || fail "buildah needs root to mount the toolchain"
command -v buildah >/dev/null || fail "install buildah"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# buildah keeps the Dockerfile's cache mount under TMPDIR, so a second run is quick.
export TMPDIR=$PWD/target/image BUILDAH_ISOLATION=chroot
mkdir -p "$TMPDIR"
buildah() { command buildah --root "$work/storage" --runroot "$work/run" --storage-driver vfs "$@"; }

toolchain=$(rustc --print sysroot)
base=$(buildah from scratch)
root=$(buildah mount "$base")
mkdir -p "$root"/{.cargo,etc/ssl/certs,tmp}
for link in bin lib lib64 sbin; do ln -s "usr/$link" "$root/$link"; done
cp -a /etc/alternatives "$root/etc/"
cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/"
cargo vendor --locked --respect-source-config "$TMPDIR/vendor" 2>/dev/null >"$root/.cargo/config.toml"
buildah config --env "PATH=$toolchain/bin:/usr/bin" "$base"
buildah commit --quiet "$base" localhost/rust-stand-in >/dev/null

buildah build --pull-never --build-arg BUILD_IMAGE=localhost/rust-stand-in --tag localhost/gar-operator \
    --volume /usr:/usr:ro --volume "$toolchain:$toolchain:ro" --volume "$TMPDIR/vendor:$TMPDIR/vendor:ro" .

container=$(buildah from --pull-never localhost/gar-operator)
root=$(buildah mount "$container")
files=$(cd "$root" && find . ! -type d | sort | xargs)
bytes=$(du --summarize --bytes "$root" | cut -f1)
user=$(buildah inspect --type image --format '{{.OCIv1.Config.User}}' localhost/gar-operator)

[[ $files == "./etc/ssl/certs/ca-certificates.crt ./gar-operator" ]] || fail "unexpected files: $files"
[[ $user == 65532:65532 ]] || fail "runs as '$user'"
((bytes < 25000000)) || fail "$bytes bytes is over 25 MB"
buildah run "$container" -- /gar-operator --version
echo "The image holds $bytes bytes, $(tar -C "$root" -cz . | wc -c) compressed."
