#!/usr/bin/env bash
# Builds one program with each provider's feature alone. Each build must run against that provider,
# and must refuse the other providers' URLs.
set -euo pipefail
cd "$(dirname "$0")/.."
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

# A feature of examples/Cargo.toml, and a URL of its provider.
declare -A urls=(
    [amqp]="amqp://jms:secret@127.0.0.1:$port"
    [mem]="file:$scratch/store"
    [multicast]="multicast://239.251.$((RANDOM % 256)).$((RANDOM % 256)):20400?dir=$scratch/peer&interface=127.0.0.1"
    [soap]="soap://${BASH_REMATCH[1]}"
)

# Selecting the providers builds none of them, but gives third-party crates the same features each
# time, so that they and jms-core are compiled once.
cheaply=(--package 'jms-provider-*')
for crate in jms-engine jms-provider-multicast jms-provider-soap; do
    cheaply+=(--config "profile.dev.package.$crate.opt-level=0" --config "profile.dev.package.$crate.debug=false")
done

for feature in "${!urls[@]}"; do
    cargo build --quiet --locked "${cheaply[@]}" --package jms-examples --bin anywhere \
        --no-default-features --features "jms-examples/$feature"
    for provider in "${!urls[@]}"; do
        status=0
        said=$(timeout 60 "$programs/anywhere" "${urls[$provider]}" 2>&1) || status=$?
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
