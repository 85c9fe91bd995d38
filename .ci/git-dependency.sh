#!/usr/bin/env bash
# Builds and runs the README's program in a project outside the checkout, which depends on the last
# commit by git URL, with the README's own dependency lines.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
project=$(mktemp -d)
trap 'rm -rf "$project"' EXIT

first_block() {
    awk -v fence='```' -v language="$1" \
        '$0 == fence language { inside = 1; next } inside && $0 == fence { exit } inside' "$root/README.md"
}

# A repository of one commit, since cargo cannot fetch from a shallow clone.
mkdir -p "$project/repository" "$project/app/src"
git -C "$root" archive HEAD | tar -x -C "$project/repository"
git -C "$project/repository" init -q
git -C "$project/repository" add .
git -C "$project/repository" -c user.name=ci -c user.email=ci@localhost commit -qm snapshot

cd "$project/app"
printf '[package]\nname = "app"\nedition = "2024"\n\n' >Cargo.toml
first_block toml | sed "s|URL-OF-THIS-REPOSITORY|file://$project/repository|" >>Cargo.toml
first_block rust >src/main.rs
printed=$(cargo run --quiet)
echo "$printed"
[ "$printed" = "received 2 teas" ]
