#!/usr/bin/env bash
# Checks the AMQP listener with other makers' clients, and checks that its benchmark runs.
#
# `.ci/listener.sh prepare` only builds the clients, which can be done beside a build of the workspace.
set -euo pipefail
cd "$(dirname "$0")/.."
source .ci/tools.sh
need_java
need_python
need_node
need go=golang-go
target=$(dirname "$tools")

mvn --batch-mode --quiet --file interop/listener/java package
(cd interop/listener/go && [[ -z $(gofmt -l .) ]] && go vet && go build -buildvcs=false -o target/partner)
[[ ${1:-} != prepare ]] || exit 0

cargo build --quiet --locked --workspace --all-targets
(cd interop/listener && JMS=$target/debug/jms python3 -m unittest)
python3 interop/bench/listener.py --rounds 1 --smoke "$target/debug" >/dev/null
