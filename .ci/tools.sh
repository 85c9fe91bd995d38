# shellcheck shell=bash
# Sourced by the checks, from the repository's root, to get the tools that they need. Each function
# does nothing once its tools are there, and can run in several checks at once.

tools=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}")/tools
mkdir -p "$tools"

# Installs Debian packages, which needs root. An argument is COMMAND=PACKAGE or /FILE=PACKAGE.
need() (
    flock 9
    missing=()
    for wanted in "$@"; do
        [[ $wanted == /* && -e ${wanted%=*} ]] || type -P "${wanted%=*}" >/dev/null || missing+=("${wanted#*=}")
    done
    if ((${#missing[@]})); then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}" >/dev/null
    fi
) 9>"$tools/apt.lock"

need_java() {
    need javac=default-jdk-headless mvn=maven time=time
}

# Installs PostgreSQL, with no cluster, and PgBouncer. JMS_POSTGRES is where the server's programs are.
need_postgres() {
    local found=(/usr/lib/postgresql/*/bin/initdb)
    if [[ ! -x ${found[0]} ]]; then
        mkdir -p /etc/postgresql-common/createcluster.d
        echo 'create_main_cluster = false' >/etc/postgresql-common/createcluster.d/jms.conf
        need /usr/lib/postgresql/none=postgresql
        found=(/usr/lib/postgresql/*/bin/initdb)
    fi
    PATH=$PATH:/usr/sbin
    need pgbouncer=pgbouncer
    export JMS_POSTGRES=${found[-1]%/*}
}

need_namespaces() {
    need ip=iproute2 nft=nftables
}

need_soap_stacks() {
    need_java
    need xmllint=libxml2-utils /usr/share/java/axis.jar=libaxis-java soapcpp2=gsoap \
        /usr/include/stdsoap2.h=libgsoap-dev pkg-config=pkg-config g++=g++
}

# Puts the packages of package.json in node_modules, and their programs on the PATH.
need_node() {
    need node=nodejs npm=npm
    (
        flock 9
        [[ node_modules/.package-lock.json -nt package-lock.json ]] || npm ci --silent --no-audit --no-fund
    ) 9>"$tools/npm.lock"
    PATH=$PWD/node_modules/.bin:$PATH
}

# Puts a Python with the linters, zeep and Proton first on the PATH.
need_python() {
    (
        flock 9
        [[ -x $tools/venv/bin/pip ]] || python3 -m venv "$tools/venv"
        "$tools/venv/bin/pip" install --quiet --disable-pip-version-check \
            --requirement interop/soap/requirements.txt --requirement interop/listener/requirements.txt
    ) 9>"$tools/pip.lock"
    PATH=$tools/venv/bin:$PATH
}

# Puts cargo-deny first on the PATH. It comes from conda-forge, since building it takes minutes.
need_cargo_deny() {
    local version=0.19.0
    local home=$tools/cargo-deny-$version
    if [[ ! -x $home/bin/cargo-deny ]]; then
        type -P micromamba >/dev/null || { echo "cargo-deny comes from conda-forge: put micromamba on the PATH" >&2; exit 1; }
        rm -rf "$home"
        # A cache of its own, since RabbitMQ may be being installed at the same time.
        CONDA_PKGS_DIRS=$tools/conda micromamba create --quiet --yes --prefix "$home" --channel conda-forge "cargo-deny=$version"
    fi
    PATH=$home/bin:$PATH
}

# Gives cargo the target directory $tools/NAME, so that it can run beside another cargo. A new one
# starts with what the workspace's build has compiled of other people's crates, and cargo uses what fits.
build_apart() {
    local built=${tools%/*}/debug part
    export CARGO_TARGET_DIR=$tools/$1
    [[ -d $built/deps && ! -d $CARGO_TARGET_DIR ]] || return 0
    mkdir -p "$CARGO_TARGET_DIR/debug/deps"
    for part in .fingerprint build; do
        cp -a "$built/$part" "$CARGO_TARGET_DIR/debug"
    done
    find "$built/deps" -maxdepth 1 -name 'lib*' ! -name 'libjms_*' -exec cp -al -t "$CARGO_TARGET_DIR/debug/deps" {} +
}
