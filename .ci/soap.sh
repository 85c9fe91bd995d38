#!/usr/bin/env bash
# Checks the SOAP provider against other people's stacks, and validates what it wrote meanwhile.
# What needs the official schemas is skipped unless WSN_SCHEMAS names their folder.
set -euo pipefail
cd "$(dirname "$0")/.."

missing=()
command -v xmllint >/dev/null || missing+=(libxml2-utils)
[[ -e /usr/share/java/axis.jar ]] || missing+=(libaxis-java)
command -v soapcpp2 >/dev/null || missing+=(gsoap)
[[ -e /usr/include/stdsoap2.h ]] || missing+=(libgsoap-dev)
command -v javac >/dev/null || missing+=(default-jdk-headless)
command -v mvn >/dev/null || missing+=(maven)
command -v pkg-config >/dev/null || missing+=(pkg-config)
command -v g++ >/dev/null || missing+=(g++)
if ((${#missing[@]})); then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}"
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
python3 -m venv "$scratch/venv"
PATH=$scratch/venv/bin:$PATH
pip install --quiet --disable-pip-version-check --requirement interop/soap/requirements.txt

cargo build --quiet --locked --workspace --all-targets

# Either may be relative to the repository, which the checks do not run in.
JMS_ENVELOPES=$(realpath --canonicalize-missing "${JMS_ENVELOPES:-$scratch/envelopes}")
export JMS_ENVELOPES
mkdir -p "$JMS_ENVELOPES"
if [[ -n ${WSN_SCHEMAS:-} ]]; then
    WSN_SCHEMAS=$(realpath --canonicalize-existing "$WSN_SCHEMAS")
fi

cd interop/soap
ruff format --check .
ruff check .
mypy .
# Verbose, so that each skip gives its reason.
python3 -m unittest --verbose
python3 validate.py "$JMS_ENVELOPES"

cd ../..
JMS_XMLLINT=1 cargo test --quiet --locked --workspace --lib xpath
python3 interop/bench/soap.py --rounds 1 --smoke "${CARGO_TARGET_DIR:-$PWD/target}/debug" >/dev/null
