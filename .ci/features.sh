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
need_postgres
postgres() {
    (cd "$scratch/postgres" && setpriv --reuid=nobody "$JMS_POSTGRES/$1" -D data "${@:2}" >/dev/null)
}
server=
broker=interop/amqp/broker.sh
trap '[[ -z $server ]] || { kill "$server"; wait "$server"; }; $broker kill "$scratch/artemis"
    postgres pg_ctl stop -m immediate || true; rm -rf "$scratch"' EXIT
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

database_port=$($broker port)
chmod a+x "$scratch"
install -d -o nobody "$scratch/postgres"
postgres initdb --no-sync -U postgres -A trust -E UTF8 --locale=C
postgres pg_ctl start -l log -o "-p $database_port -c listen_addresses=127.0.0.1 -c unix_socket_directories="

# A feature of jms-api, and a URL of its provider.
declare -A urls=(
    [amqp]="amqp://jms:secret@127.0.0.1:$port"
    [mem]="file:$scratch/store"
    [multicast]="multicast://239.251.$((RANDOM % 256)).$((RANDOM % 256)):20400?dir=$scratch/peer&interface=127.0.0.1"
    [postgres]="postgres://postgres@127.0.0.1:$database_port/postgres"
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
