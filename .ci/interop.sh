#!/usr/bin/env bash
# Checks the benchmark runner, and that every workload works on both JVM brokers. Nothing is timed.
set -euo pipefail
cd "$(dirname "$0")/.."
source .ci/tools.sh
need_java
need_python

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

(cd interop/bench && python3 -m unittest)

# The runner compiles the Java, with every warning an error. No JVM lives long enough here for its
# second compiler to pay.
JAVA_TOOL_OPTIONS=-XX:TieredStopAtLevel=1 python3 interop/bench --smoke --contenders classic,artemis --dir "$scratch" >/dev/null
