name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    uses: ./.github/workflows/ci.yaml

  image:
    needs: check
    strategy:
      matrix:
        include:
          - { arch: amd64, runner: ubuntu-24.04 }
          - { arch: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
      TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build, check the version and push
        run: |
          version=${GITHUB_REF_NAME#v}
          image=ghcr.io/${GITHUB_REPOSITORY,,}:$version-$ARCH
          docker build --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" --tag "$image" .
          test "$(docker run --rm --read-only "$image" --version)" = "gar-operator $version"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$image"

  cli:
    needs: check
    strategy:
      matrix:
        include:
          # With musl, one binary runs on every distribution.
          - { platform: linux-amd64, runner: ubuntu-24.04, target: x86_64-unknown-linux-musl }
          - { platform: linux-arm64, runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl }
          - { platform: darwin-amd64, runner: macos-15-intel, target: x86_64-apple-darwin }
          - { platform: darwin-arm64, runner: macos-15, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    env:
      PLATFORM: ${{ matrix.platform }}
      RUST_TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install musl
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends musl-tools
          echo "CC_${RUST_TARGET//-/_}=musl-gcc" >>"$GITHUB_ENV"
      - name: Build and check the version
        run: |
          rustup toolchain install 1.95 --profile minimal --target "$RUST_TARGET"
          cargo +1.95 build --release --locked --target "$RUST_TARGET" --bin gar-operator
          mkdir -p "binaries/$PLATFORM"
          cp "target/$RUST_TARGET/release/gar-operator" "binaries/$PLATFORM/"
          test "$("binaries/$PLATFORM/gar-operator" --version)" = "gar-operator ${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v4
        with:
          name: cli-${{ matrix.platform }}
          path: binaries
          if-no-files-found: error

  publish:
    needs: [image, cli]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
      # cosign signs as this workflow, so there is no key to keep.
      id-token: write
    env:
      TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          pattern: cli-*
          path: binaries
          merge-multiple: true
      - uses: sigstore/cosign-installer@v4.1.2
      - uses: anchore/sbom-action/download-syft@v0
      - name: Pack the command line
        run: .ci/package-cli.sh "$GITHUB_REF_NAME" "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" binaries release
      # The image is one stripped binary, in which a scanner finds no crates.
      - name: Write the SBOM
        run: |
          syft scan file:Cargo.lock --source-name gar-operator --source-version "${GITHUB_REF_NAME#v}" \
            --output spdx-json=release/sbom.spdx.json
      - name: Join the two architectures under one tag
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
      - name: Sign the image and the checksums, and attach the SBOM
        run: |
          repository=ghcr.io/${GITHUB_REPOSITORY,,}
          manifest=$(docker buildx imagetools inspect "$repository:${GITHUB_REF_NAME#v}" --format '{{json .Manifest}}')
          image=$repository@$(jq --exit-status --raw-output .digest <<<"$manifest")
          cosign sign --yes --recursive "$image"
          cosign attest --yes --type spdxjson --predicate release/sbom.spdx.json "$image"
          cosign sign-blob --yes --bundle release/checksums.txt.sigstore.json release/checksums.txt
      - name: Push the charts
        run: |
          version=${GITHUB_REF_NAME#v}
          helm=$(tests/scripts/tools.sh helm4)/helm
          sed -i -e '/# No image is published/d' \
            -e "s|repository: gar-operator$|repository: ghcr.io/${GITHUB_REPOSITORY,,}|" charts/gar-operator/values.yaml
          "$helm" registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          for chart in gar-operator gar-pool; do
            "$helm" package "charts/$chart" --version "$version" --app-version "$version"
            "$helm" push "$chart-$version.tgz" "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
          done
      - name: Create the release
        run: GH_TOKEN=$TOKEN gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes release/*
