#!/usr/bin/env bash
# Runs the conformance suite and the provider's own tests on PostgreSQL and PgBouncer, which they start
# on loopback. `.ci/postgres.sh all` also runs the whole suite in its other two arrangements.
set -euo pipefail
cd "$(dirname "$0")/.."
source .ci/tools.sh
need_postgres
export JMS_PROGRAMS=${tools%/*}/debug

# With --workspace, this is the build that the tests have already made.
cargo build --quiet --locked --workspace --all-targets
run() {
    cargo test --quiet --locked --workspace --test "$1" -- --test-threads=4 --format=terse "${@:2}"
}

run postgres_suite
run postgres --ignored
for area in groups:: load::many pacing::the_limit schedules::each transactions::; do
    [[ ${1:-} != all ]] || area=
    JMS_REACH=apart run postgres_suite "$area"
    JMS_REACH=pooler run postgres_suite "$area"
    [[ $area ]] || break
done
