name: build

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, target: x86_64-unknown-linux-gnu, program: hallpass }
          - { os: macos-15, target: aarch64-apple-darwin, program: hallpass }
          - { os: windows-2025, target: x86_64-pc-windows-msvc, program: hallpass.exe }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    env:
      RUSTUP_TOOLCHAIN: "1.95"
      PROGRAM: ${{ matrix.program }}
      PACKAGE: hallpass-${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy
      - name: Let bubblewrap make user namespaces
        if: runner.os == 'Linux'
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Lint
        run: cargo clippy --locked --all-targets -- -D warnings
      - name: Test
        run: tests/run --no-fail-fast
      - name: Build
        run: cargo build --locked --release
      - name: Run the demo
        run: target/release/hallpass demo --play
      - name: Package
        run: |
          mkdir "$PACKAGE"
          cp "target/release/$PROGRAM" README.md SECURITY.md LICENSE-* examples/hallpass.* "$PACKAGE"
          tar -czf "$PACKAGE.tar.gz" "$PACKAGE"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ env.PACKAGE }}
          path: ${{ env.PACKAGE }}.tar.gz
          if-no-files-found: error
