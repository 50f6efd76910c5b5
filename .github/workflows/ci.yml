name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: mamba-org/setup-micromamba@v2
      - run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends nix-bin
      - run: .ci/run

  nix:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v5
      - uses: cachix/install-nix-action@v31
      - run: nix flake check --print-build-logs

  image:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - name: Start two replicas behind nginx
        run: |
          MCPGW_TOKEN=$(openssl rand -hex 32) docker compose --file deploy/compose.yaml up --build --wait
          curl --fail --retry 5 --retry-all-errors http://localhost:3000/health

  zipapp:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, platform: linux-x86_64 }
          - { os: ubuntu-24.04-arm, platform: linux-aarch64 }
          - { os: macos-15, platform: macos-arm64 }
          - { os: windows-2025, platform: windows-x86_64 }
    if: startsWith(github.ref, 'refs/tags/')
    runs-on: ${{ matrix.os }}
    env:
      FILE: mcpgw-${{ matrix.platform }}.pyz
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python build_zipapp.py --output "$FILE" --platform ${{ matrix.platform }} --python 3.11 3.12 3.13 3.14 3.15
      - name: The file runs, and is the version that the tag names
        run: |
          python "$FILE" --version | grep -F "mcpgw ${GITHUB_REF_NAME#v}"
          python "$FILE" check examples/config.yaml --connect
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: ${{ env.FILE }}

  release:
    needs: [check, zipapp]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - run: sha256sum -- *.pyz > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" ./*.pyz SHA256SUMS --repo "$GITHUB_REPOSITORY" --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
