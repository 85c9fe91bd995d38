#!/usr/bin/env bash
# Runs the conformance suite on Artemis and on RabbitMQ, each of which it starts and restarts.
set -euo pipefail
cd "$(dirname "$0")/.."
source .ci/tools.sh
need_java

# With --workspace, this is the build that the tests have already made. There is a thread for each
# case that waits for a restart.
suite() {
    cargo test --quiet --locked --workspace --test brokers -- --test-threads=80 --format=terse "$@"
}

for broker in artemis rabbitmq; do
    JMS_BROKER=$broker suite
done
for cases in many_producers_and_consumers prefetch::; do
    JMS_BROKER=artemis JMS_NO_EXCEPTIONS=1 JMS_PARAMETERS=prefetch=0 suite "$cases"
done
