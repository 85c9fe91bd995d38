#!/usr/bin/env bash
# Checks the AMQP provider beside Java, through failures of Artemis and of a RabbitMQ cluster, and
# checks that its benchmark runs. Nothing is timed. RabbitMQ is installed with micromamba.
#
# `.ci/amqp.sh prepare` only installs the brokers and builds the other clients, which can be done
# beside a build of the workspace.
set -euo pipefail
cd "$(dirname "$0")/.."
source .ci/tools.sh
need_java
broker=interop/amqp/broker.sh
target=$(dirname "$tools")

$broker install artemis
$broker install rabbitmq
mvn --batch-mode --quiet --file interop/amqp/qpid package
cargo build --quiet --locked --manifest-path interop/amqp/bare/Cargo.toml --target-dir "$target/amqp-bare"
[[ ${1:-} != prepare ]] || exit 0

cargo build --quiet --locked --workspace --all-targets

scratch=$(mktemp -d)
export JMS_ARTEMIS_DIR=$scratch/artemis JMS_ARTEMIS_PORT JMS_RABBITMQ_DIR=$scratch/rabbitmq JMS_RABBITMQ_PORT
finish() {
    local status=$?
    # A cluster that is still being launched would gain nodes after the kill.
    wait
    $broker kill "$JMS_ARTEMIS_DIR" || status=1
    $broker kill "$JMS_RABBITMQ_DIR" || status=1
    if ((status)); then
        find "$scratch" -name broker.log -exec tail --verbose --lines=30 {} + >&2
    fi
    rm -rf "$scratch"
    exit "$status"
}
trap finish EXIT

JMS_ARTEMIS_PORT=$($broker port)
$broker start artemis "$JMS_ARTEMIS_DIR" "$JMS_ARTEMIS_PORT"
JMS_RABBITMQ_PORT=$($broker port)
$broker cluster "$JMS_RABBITMQ_DIR" "$JMS_RABBITMQ_PORT" &
forming=$!

"$target/debug/jms-amqp-interop" --skip rabbitmq
$broker kill "$JMS_ARTEMIS_DIR"
wait "$forming"
"$target/debug/jms-amqp-interop" rabbitmq
$broker kill "$JMS_RABBITMQ_DIR"

python3 interop/bench/amqp.py --rounds 1 --smoke "$target/debug" --dir "$scratch" >/dev/null
