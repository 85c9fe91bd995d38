#!/usr/bin/env bash
# Checks the benchmark runner, and that every workload works on both JVM brokers. Nothing is timed.
set -euo pipefail
cd "$(dirname "$0")/.."

missing=()
command -v javac >/dev/null || missing+=(default-jdk-headless)
command -v mvn >/dev/null || missing+=(maven)
type -P time >/dev/null || missing+=(time)
if ((${#missing[@]})); then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}"
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
python3 -m venv "$scratch/venv"
PATH=$scratch/venv/bin:$PATH
pip install --quiet --disable-pip-version-check --requirement interop/bench/requirements-dev.txt

(
    cd interop/bench
    ruff format --check .
    ruff check .
    mypy .
    python3 -m unittest
)

# The runner compiles the Java, with every warning an error.
python3 interop/bench --smoke --contenders classic,artemis --dir "$scratch" >/dev/null
