name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    # The setup scripts install Debian's packages. Tests of diagnosis read other processes, others leave orphans, and some
    # make namespaces.
    container:
      image: python:3.11-bookworm
      options: >-
        --init --cap-add SYS_PTRACE --cap-add SYS_ADMIN --cap-add NET_ADMIN
        --security-opt apparmor=unconfined --security-opt seccomp=unconfined
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          fetch-depth: 0  # A test runs the last release beside this code.
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      # In a container the checkout belongs to another user.
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run

  platforms:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-2025, macos-15]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      # In a venv, as most people have it: on Windows its python.exe is only a launcher.
      - run: |
          python -m venv .venv
          python=$(find .venv/Scripts/python.exe .venv/bin/python 2> /dev/null || true)
          "$python" -m pip install --constraint requirements/dev.txt . pytest pytest-timeout
          "$python" -m pytest tests/windows/checks
