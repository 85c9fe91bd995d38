#!/usr/bin/env bash
# Formats, lints and type-checks the Rust, the shell and the Python. Java is linted as it compiles.
set -euo pipefail
cd "$(dirname "$0")/.."
source .ci/tools.sh
# A directory of its own, so that it can run beside a build.
export CARGO_TARGET_DIR=$tools/lint
minimum_rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
features=$(sed -n '/^\[features\]/,/^\[dep/s/^\([a-z-]*\) = .*/\1/p' jms-api/Cargo.toml)
need shellcheck=shellcheck
need_python
set -x

cargo fmt --all --check
cargo fmt --manifest-path fuzz/Cargo.toml --check
cargo fmt --manifest-path interop/amqp/bare/Cargo.toml --check
shellcheck --external-sources .ci/run .ci/*.sh interop/amqp/broker.sh
for project in interop/bench interop/soap; do
    (cd "$project" && ruff format --check . && ruff check . && mypy .)
done

cargo clippy --quiet --locked --workspace --all-targets --all-features -- -D warnings
RUSTDOCFLAGS='-D warnings' cargo doc --quiet --locked --workspace --all-features --no-deps
for feature in "" $features; do
    cargo clippy --quiet --locked -p jms-api --no-default-features --features "$feature" -- -D warnings
done
cargo clippy --quiet --manifest-path fuzz/Cargo.toml -- -D warnings

rustup toolchain install "$minimum_rust" --profile minimal --no-self-update
cargo "+$minimum_rust" check --quiet --locked --workspace --all-features
