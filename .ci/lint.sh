#!/usr/bin/env bash
# Formats, lints and type-checks the Rust, the shell, the Python and the JavaScript, and checks the
# imports among modules and the licences of the dependencies. Java is linted as it compiles.
set -euo pipefail
cd "$(dirname "$0")/.."
source .ci/tools.sh
build_apart lint
features=$(sed -n '/^\[features\]/,/^\[dep/s/^\([a-z-]*\) = .*/\1/p' jms-api/Cargo.toml)
need shellcheck=shellcheck
need_python
need_node
need_cargo_deny
set -x

cargo fmt --all --check
cargo fmt --manifest-path fuzz/Cargo.toml --check
cargo fmt --manifest-path interop/amqp/bare/Cargo.toml --check
cargo fmt --manifest-path interop/postgres/Cargo.toml --check
shellcheck --external-sources .ci/run .ci/*.sh interop/amqp/broker.sh
for project in interop/bench interop/listener interop/soap; do
    (cd "$project" && ruff format --check . && ruff check . && mypy .)
done
ruff=(--config interop/bench/pyproject.toml .ci/layers.py)
ruff format --check "${ruff[@]}"
ruff check "${ruff[@]}"
mypy --strict .ci/layers.py
python3 .ci/layers.py
eslint
tsc --project console
cargo deny --locked check licenses bans sources

cargo clippy --quiet --locked --workspace --all-targets --all-features -- -D warnings
RUSTDOCFLAGS='-D warnings' cargo doc --quiet --locked --workspace --all-features --no-deps
for feature in "" $features; do
    cargo clippy --quiet --locked -p jms-api --no-default-features --features "$feature" -- -D warnings
done
# A check links nothing, so libFuzzer's C++ need not be compiled.
CUSTOM_LIBFUZZER_PATH=$PWD/fuzz/libfuzzer.a cargo clippy --quiet --manifest-path fuzz/Cargo.toml -- -D warnings
cargo clippy --quiet --locked --manifest-path interop/postgres/Cargo.toml -- -D warnings
