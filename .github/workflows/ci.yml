name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    # The test VM is assembled from Debian 12's packages. One suite loads BPF on the runner's own
    # kernel, and needs its PIDs and cgroups.
    container:
      image: rust:1.95-bookworm
      options: --privileged --pid=host --cgroupns=host
    steps:
      - uses: actions/checkout@v4
      - run: rustup component add clippy rustfmt
      - run: bash .ci/run
      - run: cargo xtask dist
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: target/dist/memsrc*
