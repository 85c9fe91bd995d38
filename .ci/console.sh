#!/usr/bin/env bash
# Uses the console in Chromium. Screenshots of it are left in target/tools/screenshots.
#
# `.ci/console.sh prepare` only installs what that needs.
set -euo pipefail
cd "$(dirname "$0")/.."
source .ci/tools.sh

need chromium=chromium /usr/share/fonts/truetype/dejavu/DejaVuSans.ttf=fonts-dejavu-core
need_node
[[ ${1:-} != prepare ]] || exit 0

# After `cargo test --workspace` this builds nothing.
cargo build --quiet --locked --workspace --all-targets
JMS_PROGRAMS=$(realpath "${CARGO_TARGET_DIR:-target}")/debug JMS_SCREENSHOTS=$tools/screenshots CHROMIUM=$(type -P chromium) \
    node --test --test-concurrency=1 --test-reporter=spec interop/console/*.test.js
