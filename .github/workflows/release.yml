# Builds the wheel and the archive, and runs the checks that rarely break. For a tag such as v0.2.0 it
# also drafts a release with both.
name: release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  build:
    runs-on: ubuntu-latest
    # The image's C library sets the oldest that both need.
    container: rust:1.95-bookworm
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update -qq && apt-get install -y -qq python3-venv
      - run: tools/just test-wheel
      - run: tools/just gpu=cuda dist
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: ls target/wheels/bertsmith-"${GITHUB_REF_NAME#v}"-*.whl
      - run: mkdir packages && cp target/wheels/*.whl target/bertsmith-*.tar.gz packages/
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: packages/
          if-no-files-found: error
  check:
    runs-on: ubuntu-latest
    container: rust:1.95-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup component add clippy && rustup target add aarch64-unknown-linux-gnu
      - run: tools/just check-arm check-packages test-without-features
  draft:
    if: github.ref_type == 'tag'
    needs: [build, check]
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: packages
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes ./*
        env:
          GH_TOKEN: ${{ github.token }}
