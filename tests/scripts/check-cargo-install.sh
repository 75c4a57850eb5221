#!/usr/bin/env bash
# Outside the checkout, installs HEAD from its packaged crate and from a git URL,
# and runs a pool with each binary.
set -euo pipefail
cd "$(dirname "$0")/../.."
checkout=$PWD

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Unoptimized and in the checkout's target directory, so that most dependencies are compiled already.
check() {
    local root=$work/$1
    shift
    (cd "$work" && cargo install --quiet --locked --debug --target-dir "$checkout/target" --root "$root" "$@")
    GAR_OPERATOR_BIN=$root/bin/gar-operator cargo test --workspace --locked --test cluster -- \
        --exact packaging::examples::every_example_passes_strict_validation_and_becomes_a_ready_pool | tee "$work/log"
    grep --quiet ' 1 passed' "$work/log"
}

git clone --quiet . "$work/clone"
cargo package --quiet --locked --no-verify --manifest-path "$work/clone/Cargo.toml" --target-dir "$work"
mkdir "$work/unpacked"
tar -xzf "$work"/package/gar-operator-*.crate -C "$work/unpacked" --strip-components 1

check from-crate --path "$work/unpacked"
check from-git --git "file://$work/clone" gar-operator
echo "Both binaries ran a pool."
