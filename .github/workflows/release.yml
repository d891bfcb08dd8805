# A tag such as v1.2.3 drafts a release, with the archives that `cargo binstall` looks for.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Check that the manifest leads to this release
        run: |
          found=$(cargo metadata --locked --no-deps --format-version 1 |
            jq -r '.packages[] | select(.name == "keelwright") | "\(.repository) v\(.version)"')
          wanted="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY $GITHUB_REF_NAME"
          if [ "$found" != "$wanted" ]; then
            echo "::error::the crate's repository and version are '$found', and must be '$wanted'"
            exit 1
          fi
      - run: cargo install --locked cargo-deny@0.19.0
      - run: cargo deny --locked --workspace check

  build:
    needs: check
    strategy:
      matrix:
        include:
          - {target: x86_64-unknown-linux-musl, runner: ubuntu-24.04}
          - {target: aarch64-unknown-linux-musl, runner: ubuntu-24.04-arm}
          - {target: x86_64-apple-darwin, runner: macos-15-intel}
          - {target: aarch64-apple-darwin, runner: macos-15}
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET"
      - if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install --yes musl-tools
          echo "CC_${TARGET//-/_}=musl-gcc" >>"$GITHUB_ENV"
      - run: cargo build --locked --profile dist --target "$TARGET" --package keelwright
      - name: Check that the binary is static
        if: runner.os == 'Linux'
        run: file "target/$TARGET/dist/keelwright" | grep -E 'statically linked|static-pie linked'
      - name: Rehearse a cluster
        run: |
          keelwright=$PWD/target/$TARGET/dist/keelwright
          cd "$(mktemp -d)"
          "$keelwright" init --provider hetzner --distribution k3s
          "$keelwright" apply --sandbox --yes
          "$keelwright" plan --sandbox --check
      - name: Pack
        run: |
          name=keelwright-$GITHUB_REF_NAME-$TARGET
          mkdir "$name" archives
          cp "target/$TARGET/dist/keelwright" README.md LICENSE-APACHE LICENSE-MIT "$name"
          tar -czf "archives/$name.tar.gz" "$name"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: archives/
          if-no-files-found: error

  draft:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      GH_REPO: ${{ github.repository }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - run: |
          sha256sum -- *.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --title "$GITHUB_REF_NAME" \
            --notes "See CHANGELOG.md before you upgrade." -- *.tar.gz SHA256SUMS
