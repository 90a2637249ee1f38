name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          # The check of compatibility compares with the first release.
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - uses: mamba-org/setup-micromamba@v2
      - name: Lint and test
        # The bare-metal lab needs root.
        run: |
          sudo git config --system safe.directory "$PWD"
          sudo env "PATH=$PATH" .ci/run
      - name: Keep the lab's logs
        if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: lab-logs
          path: bin/lab/logs
