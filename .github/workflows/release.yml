# Builds the archives and images for a tag, and keeps them as an artifact of the run. It publishes nothing.
# This workflow has been checked with actionlint, and has not run yet.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install Rust
        run: |
          rustup toolchain install 1.95 --profile minimal --target aarch64-unknown-linux-gnu
          rustup default 1.95
      - name: Check that the tag names the crate's version
        run: |
          version=$(cargo metadata --no-deps --format-version 1 | jq -r '.packages[] | select(.name == "bootapply").version')
          test "$GITHUB_REF_NAME" = "v$version"
      # buildah needs user namespaces when it is not root, and Ubuntu restricts them.
      - name: Allow user namespaces
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: scripts/release
      - uses: actions/upload-artifact@v4
        with:
          name: bootapply-${{ github.ref_name }}
          path: target/dist/
          if-no-files-found: error
