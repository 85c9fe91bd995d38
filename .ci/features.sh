#!/usr/bin/env bash
# Runs one program, built from the packages with each provider's feature alone. Each build must run
# against that provider, and must refuse the other providers' URLs.
#
# `.ci/features.sh built` uses the builds that .ci/installing.sh has just made.
set -euo pipefail
cd "$(dirname "$0")/.."
source .ci/tools.sh
[[ ${1:-} == built ]] || .ci/installing.sh
scratch=$(mktemp -d)
server=
broker=interop/amqp/broker.sh
trap '[[ -z $server ]] || { kill "$server"; wait "$server"; }; $broker kill "$scratch/artemis"; rm -rf "$scratch"' EXIT
programs=${CARGO_TARGET_DIR:-target}/debug

# After `cargo test --workspace` this builds nothing. The counter service is a whole SOAP server.
cargo build --quiet --locked --workspace --all-targets
exec 3< <(exec "$programs/counter" service --url mem:// --listen 127.0.0.1:0 2>&1)
server=$!
read -r -t 60 -u 3 ready
[[ $ready =~ ^ready\ at\ http://([^/]+) ]] || { echo "the server says: $ready" >&2; exit 1; }

port=$($broker port)
$broker install artemis
$broker start artemis "$scratch/artemis" "$port"

# A feature of jms-api, and a URL of its provider.
declare -A urls=(
    [amqp]="amqp://jms:secret@127.0.0.1:$port"
    [mem]="file:$scratch/store"
    [multicast]="multicast://239.251.$((RANDOM % 256)).$((RANDOM % 256)):20400?dir=$scratch/peer&interface=127.0.0.1"
    [soap]="soap://${BASH_REMATCH[1]}"
)

for feature in "${!urls[@]}"; do
    for provider in "${!urls[@]}"; do
        status=0
        said=$(HOME=$scratch timeout 60 "$tools/anywhere/$feature" "${urls[$provider]}" 2>&1) || status=$?
        if [[ $provider == "$feature" ]]; then
            echo "$feature: $said"
            [[ $status == 0 && $said == "hello through "* ]] && continue
        elif [[ $status == 1 && $said == *"enable the \`$provider\` feature"* ]]; then
            continue
        fi
        echo "built with $feature alone and run on $provider, it exits with $status: $said" >&2
        exit 1
    done
done
