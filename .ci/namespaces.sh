#!/usr/bin/env bash
# Runs the multicast provider through faults on four hosts, in network namespaces. Needs root.
# Then checks that every contender of the multicast benchmark works. Nothing is timed.
set -euo pipefail
cd "$(dirname "$0")/.."
source .ci/tools.sh
need_namespaces
need_java

# With --all-targets, this is the build that the tests have already made.
cargo build --quiet --locked --workspace --all-targets
jms=${CARGO_TARGET_DIR:-$PWD/target}/debug/jms
JMS=$jms python3 interop/bench/lan_faults.py --verbose
python3 interop/bench/multicast.py --jms "$jms" --losses 0 --rounds 1 --seconds 0.1 --jvm-warm-up 0 >/dev/null
