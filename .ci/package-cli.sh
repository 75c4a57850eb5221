#!/usr/bin/env bash
# Packs the command line for a release: an archive for each platform, their checksums, and a krew manifest.
# BINARIES holds OS-ARCH/gar-operator for each platform. OUT is made, and must not exist.
set -euo pipefail

fail() {
    echo "package-cli: $*" >&2
    exit 1
}
[[ $# == 4 ]] || fail "usage: package-cli.sh TAG REPOSITORY_URL BINARIES OUT"
tag=$1 repository=${2%/} binaries=$3 out=$4
platforms=(darwin-amd64 darwin-arm64 linux-amd64 linux-arm64)
licence=$(dirname "$0")/../LICENSE

# krew takes no other form of version. Both values go into YAML as they are.
[[ $tag =~ ^v[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?$ ]] || fail "the tag '$tag' is not like v1.2.3"
[[ $repository =~ ^https://[0-9A-Za-z./_-]+$ ]] || fail "'$repository' is not like https://HOST/OWNER/NAME"
for platform in "${platforms[@]}"; do
    [[ -s $binaries/$platform/gar-operator ]] || fail "there is no $binaries/$platform/gar-operator"
done

mkdir "$out"
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
install -m 644 "$licence" "$stage/"

cat >"$out/gar.yaml" <<END
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: gar
spec:
  version: $tag
  homepage: $repository
  shortDescription: Manage pools of GitHub Actions runners
  description: |
    Shows the pods, runners and jobs of gar-operator's pools, names what holds
    a pool back, and pauses, restarts or refreshes it.
  platforms:
END

for platform in "${platforms[@]}"; do
    archive=gar-operator-${tag#v}-$platform.tar.gz
    # A workflow's artifacts lose their file modes.
    install -m 755 "$binaries/$platform/gar-operator" "$stage/"
    tar --create --gzip --owner=0 --group=0 --directory "$stage" gar-operator LICENSE >"$out/$archive"
    sum=$(sha256sum <"$out/$archive")
    echo "${sum%% *}  $archive" >>"$out/checksums.txt"
    cat >>"$out/gar.yaml" <<END
    - selector:
        matchLabels:
          os: ${platform%-*}
          arch: ${platform#*-}
      uri: $repository/releases/download/$tag/$archive
      sha256: "${sum%% *}"
      bin: gar-operator
END
done
