#!/usr/bin/env bash
# Checks that the workspace compiles with the oldest Rust that it names.
set -euo pipefail
cd "$(dirname "$0")/.."
source .ci/tools.sh
# A directory of its own, so that it can run beside a build.
export CARGO_TARGET_DIR=$tools/minimum-rust
version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
set -x

rustup toolchain install "$version" --profile minimal --no-self-update
# A check links nothing, so ring's C need not be optimised.
cargo "+$version" check --quiet --locked --workspace --all-features --config profile.dev.package.ring.opt-level=0
