#!/usr/bin/env bash
# Gets the last commit in each way that a user would, outside the checkout: `jms` and the README's
# program by git URL, and a program from the packages. It leaves the last for .ci/features.sh.
set -euo pipefail
cd "$(dirname "$0")/.."
source .ci/tools.sh
scratch=$(mktemp -d)
repository=$scratch/repository
rm -rf "$tools/installing" "$tools/anywhere"
build_apart installing
trap 'rm -rf "$scratch" "$CARGO_TARGET_DIR"' EXIT

fail() {
    echo "$*" >&2
    exit 1
}

# A repository of one commit, since cargo cannot fetch from a shallow clone.
snapshot() {
    mkdir "$repository"
    git archive HEAD | tar -x -C "$repository"
    cd "$repository"
    git init -q
    git add .
    git -c user.name=ci -c user.email=ci@localhost commit -qm snapshot
}

install_the_command() {
    local crate quickly=() printed
    for crate in jms-engine jms-journal jms-provider-multicast jms-provider-soap; do
        quickly+=(--config "profile.dev.package.$crate.opt-level=0")
    done
    cargo install --quiet --locked --git "file://$repository" jms-cli \
        --debug --root "$scratch" --target-dir "$CARGO_TARGET_DIR" "${quickly[@]}"
    "$scratch/bin/jms" --url "file:$scratch/store" send orders "2 teas"
    printed=$(timeout 300 "$scratch/bin/jms" --url "file:$scratch/store" receive orders --count 1)
    echo "jms: $printed"
    [[ $printed == "2 teas" ]]
}

name_of() {
    sed -n '0,/^name = "\(.*\)"/s//\1/p' "$1/Cargo.toml"
}

# Unpacks the package of each published crate to $scratch/packages/NAME/package, from where no
# path of the checkout leads into another crate.
package() {
    local crate name unpacked selected=()
    for crate in "${published[@]}"; do
        selected+=(--package "$(name_of "$crate")")
    done
    cargo package --quiet --locked --no-verify "${selected[@]}"
    for crate in "${published[@]}"; do
        name=$(name_of "$crate")
        unpacked=$scratch/packages/$name/package
        mkdir -p "$unpacked"
        tar -xzf "$CARGO_TARGET_DIR/package/$name"-[0-9]*.crate --strip-components=1 -C "$unpacked"
        check_package "$crate" "$name" "$unpacked"
    done
}

# check_package FOLDER NAME UNPACKED. Verifying would compile every crate once more, so this looks in
# the package for each file that the compiler read as it built `jms`.
check_package() {
    local field file sources library=${2//-/_}
    for field in description license readme keywords categories rust-version; do
        grep -q "^$field = " "$3/Cargo.toml" || fail "$2 has no $field"
    done
    for file in README.md LICENSE-APACHE LICENSE-MIT; do
        cmp "$file" "$3/$file"
    done
    sources=$(sed -n "s|^.*$1/src/\([^ ]*\):$|\1|p" "$CARGO_TARGET_DIR/debug/deps/${library%_cli}"-*.d)
    [[ $sources ]] || fail "the build of jms read nothing of $2"
    for file in $sources; do
        [[ -f $3/src/$file ]] || fail "$2 needs src/$file, which is not in its package"
    done
}

new_project() {
    mkdir -p "$scratch/$1/src"
    cd "$scratch/$1"
    printf '[package]\nname = "%s"\nedition = "2024"\n\n' "$1" >Cargo.toml
}

first_block() {
    awk -v fence='```' -v language="$1" \
        '$0 == fence language { inside = 1; next } inside && $0 == fence { exit } inside' "$repository/README.md"
}

# With the README's own dependency lines, and the newest versions that they allow.
run_the_readme() {
    local printed
    new_project app
    first_block toml | sed "s|URL-OF-THIS-REPOSITORY|file://$repository|" >>Cargo.toml
    first_block rust >src/main.rs
    printed=$(cargo run --quiet)
    echo "README: $printed"
    [[ $printed == "received 2 teas" ]]
}

build_with_each_provider() {
    local package feature
    new_project anywhere
    cp "$repository/examples/src/bin/anywhere.rs" src/main.rs
    cp "$repository/Cargo.lock" .
    {
        echo '[dependencies]'
        echo 'tokio = { version = "1", features = ["macros", "rt-multi-thread"] }'
        # The program names no provider, and so links none by these lines. They give other crates
        # the same features in each build, so that only jms-api is compiled again.
        for package in ../packages/jms-{api,provider-*}; do
            echo "${package##*/} = { path = '$package/package' }"
        done
        echo '[patch.crates-io]'
        for package in ../packages/jms-{console,core,engine,journal,net,provider-*}; do
            echo "${package##*/} = { path = '$package/package' }"
        done
    } >>Cargo.toml
    mkdir "$tools/anywhere"
    for package in ../packages/jms-provider-*; do
        feature=${package##*jms-provider-}
        cargo build --quiet --features "jms-api/$feature"
        cp "$CARGO_TARGET_DIR/debug/anywhere" "$tools/anywhere/$feature"
    done
}

snapshot
mapfile -t published < <(git grep --files-without-match '^publish = false' -- '*/Cargo.toml' | xargs dirname)
install_the_command
package
run_the_readme
build_with_each_provider
