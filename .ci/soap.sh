#!/usr/bin/env bash
# Checks the SOAP provider against other people's stacks, and validates what it wrote meanwhile.
# What needs the official schemas is skipped unless WSN_SCHEMAS names their folder.
set -euo pipefail
cd "$(dirname "$0")/.."
source .ci/tools.sh
need_soap_stacks
need_python

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cargo build --quiet --locked --workspace --all-targets

# Either may be relative to the repository, which the checks do not run in.
JMS_ENVELOPES=$(realpath --canonicalize-missing "${JMS_ENVELOPES:-$scratch/envelopes}")
export JMS_ENVELOPES
mkdir -p "$JMS_ENVELOPES"
if [[ -n ${WSN_SCHEMAS:-} ]]; then
    WSN_SCHEMAS=$(realpath --canonicalize-existing "$WSN_SCHEMAS")
fi

cd interop/soap
# Verbose, so that each skip gives its reason.
python3 -m unittest --verbose
python3 validate.py "$JMS_ENVELOPES"

cd ../..
JMS_XMLLINT=1 cargo test --quiet --locked --workspace --lib xpath
python3 interop/bench/soap.py --rounds 1 --smoke "${CARGO_TARGET_DIR:-$PWD/target}/debug" >/dev/null
