#!/usr/bin/env bash
# Installs, starts and stops the AMQP brokers of the tests, on Linux. See `usage`.
set -euo pipefail

usage() {
    cat >&2 <<'EOF'
usage: broker.sh install artemis|rabbitmq
       broker.sh start artemis|rabbitmq DIR PORT   on the data in DIR, new or earlier
       broker.sh cluster DIR PORT                  RabbitMQ nodes DIR/1 to DIR/3, on PORT to PORT+2
       broker.sh leader DIR QUEUE                  which node of a cluster leads a queue: 1, 2 or 3
       broker.sh alarm DIR set|clear               the memory alarm of a cluster
       broker.sh stop DIR                          in order; a broker, a node or a whole cluster
       broker.sh kill DIR                          likewise, with SIGKILL
       broker.sh port                              prints a PORT that is free, with the nine above it

A broker listens on loopback only, may use PORT to PORT+9, logs to DIR/broker.log, and admits only
the user `jms` with the password `secret`. Artemis also admits `guest`, with fewer rights. It has
TLS on PORT+1, as `localhost`, signed by DIR/ca.pem; its dead letters go to the queue DLQ.
`start rabbitmq DIR/2 PORT+1` restarts a node.

JMS_BROKERS         where the brokers are installed; target/brokers by default
ARTEMIS_JVM_OPTIONS replaces the JVM's options, which by default favour a quick start
EOF
    exit 2
}

here=$(dirname "$(realpath "$0")")
brokers=$(realpath --canonicalize-missing "${JMS_BROKERS:-$here/../../target/brokers}")
# Named after its sources, so that a change to them installs it afresh.
artemis=$brokers/artemis-$(cat "$here/artemis/pom.xml" "$here"/artemis/src/main/java/broker/*.java | cksum | cut -d' ' -f1)
rabbitmq_version=4.2.5
rabbitmq=$brokers/rabbitmq-$rabbitmq_version
patience=120

fail() {
    echo "broker.sh: $*" >&2
    exit 1
}

# Processes. A pid file also holds the process's start time, since a pid can be used again.

# Prints the state, the number of threads and the start time of a process.
describe() {
    local stat fields
    { read -r stat <"/proc/$1/stat"; } 2>/dev/null || return 1
    read -ra fields <<<"${stat##*) }"
    echo "${fields[0]} ${fields[17]} ${fields[19]}"
}

running() {
    local pid started now
    [[ -f $1 ]] && read -r pid started <"$1" && now=$(describe "$pid") || return 1
    # A zombie holds its ports and files until its last thread has ended.
    [[ ${now##* } == "$started" && $now != "Z 1 "* ]]
}

# detach PID_FILE LOG COMMAND...
detach() {
    local description
    setsid "${@:3}" </dev/null >>"$2" 2>&1 9>&- &
    description=$(describe $!) || fail "$3 ended at once; see $2"
    echo "$! ${description##* }" >"$1"
    disown
}

# end SIGNAL PID_FILE
end() {
    local pid deadline=$((SECONDS + patience))
    if running "$2"; then
        read -r pid _ <"$2"
        kill "-$1" "$pid" 2>/dev/null || true
        while running "$2"; do
            if ((SECONDS > deadline)); then
                kill -KILL "$pid"
                fail "process $pid of $2 outlived SIG$1 by $patience s, and was killed"
            fi
            sleep 0.02
        done
    fi
    rm -f "$2"
}

# launch DIR COMMAND...
launch() {
    ! running "$1/pid" || fail "a broker is already running in $1"
    if [[ -f $1/broker.log ]]; then
        cat "$1/broker.log" >>"$1/earlier.log"
    fi
    : >"$1/broker.log"
    detach "$1/pid" "$1/broker.log" "${@:2}"
}

# await DIR [WHAT_TO_KILL_ON_FAILURE]. Both brokers write this line once they accept connections.
await() {
    local deadline=$((SECONDS + patience))
    until grep -q 'Server startup complete' "$1/broker.log"; do
        if ! running "$1/pid" || ((SECONDS > deadline)); then
            halt KILL "${2:-$1}"
            tail -n 30 "$1/broker.log" >&2
            fail "the broker did not start; see $1/broker.log"
        fi
        sleep 0.03
    done
}

# halt SIGNAL DIR
halt() {
    local node home=$2
    if [[ -f $2/cluster ]]; then
        for node in 1 2 3; do
            end "$1" "$2/$node/pid"
        done
    else
        end "$1" "$2/pid"
        [[ ! -f $2/../cluster ]] || home=$2/..
    fi
    # The nodes of a cluster share one epmd, which goes with the last of them.
    for node in 1 2 3; do
        ! running "$home/$node/pid" || return 0
    done
    end KILL "$home/epmd.pid"
}

# Installing.

install() {
    [[ $1 == artemis || $1 == rabbitmq ]] || usage
    local home=${!1}
    [[ ! -f $home/installed ]] || return 0
    mkdir -p "$brokers"
    (
        flock 9
        if [[ ! -f $home/installed ]]; then
            rm -rf "$home"
            "install_$1"
            touch "$home/installed"
        fi
    ) 9>"$brokers/$1.lock" >&2
}

install_artemis() {
    type -P mvn java keytool >/dev/null || fail "Artemis needs Maven and a JDK, 17 or later, on the PATH"
    cp -r "$here/artemis" "$artemis"
    cd "$artemis"
    mvn --quiet --batch-mode package

    local keytool=(keytool -J-XX:TieredStopAtLevel=1 -keystore keys.p12 -storepass secret)
    local key=(-genkeypair -keyalg EC -groupname secp256r1 -startdate -1d -validity 3650)
    "${keytool[@]}" "${key[@]}" -alias ca -dname 'CN=Test CA' -ext bc:c
    "${keytool[@]}" "${key[@]}" -alias broker -dname CN=localhost -signer ca -ext san=dns:localhost -ext eku=serverAuth
    "${keytool[@]}" -exportcert -rfc -alias ca -file ca.pem
    "${keytool[@]}" -delete -alias ca

    # An archive of the classes that starting loads makes it quicker.
    java -XX:ArchiveClassesAtExit=classes.jsa -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Djava.net.preferIPv4Stack=true \
        -jar "$artemis/target/broker.jar" rehearsal 0 keys.p12 >rehearsal.log 2>&1 ||
        fail "Artemis does not start; see $artemis/rehearsal.log"
    rm -r rehearsal
}

install_rabbitmq() {
    type -P micromamba >/dev/null || fail "RabbitMQ comes from conda-forge: put micromamba on the PATH"
    micromamba create --quiet --yes --prefix "$rabbitmq" --channel conda-forge "rabbitmq-server=$rabbitmq_version"
}

# Artemis.

start_artemis() {
    local options
    read -ra options <<<"${ARTEMIS_JVM_OPTIONS:--Xms256m -Xmx1g -XX:+UseSerialGC -XX:TieredStopAtLevel=1}"
    cp "$artemis/ca.pem" "$1/ca.pem"
    launch "$1" java "-XX:SharedArchiveFile=$artemis/classes.jsa" "${options[@]}" -Djava.net.preferIPv4Stack=true \
        -Dorg.slf4j.simpleLogger.showDateTime=true -Dorg.slf4j.simpleLogger.log.org.apache.activemq.audit=off \
        -jar "$artemis/target/broker.jar" "$1" "$2" "$artemis/keys.p12"
    await "$1"
}

# RabbitMQ. From a base port, nodes take +0 to +2 for AMQP and +3 to +5 for each other; epmd has +9.

# launch_rabbitmq DIR PORT
launch_rabbitmq() (
    local dir=$1 home=$1 node=1 base=$2 peer
    if [[ -f $dir/../cluster ]]; then
        home=${dir%/*} node=${dir##*/} base=$(<"$home/cluster")
        (($2 == base + node - 1)) || fail "the port of $dir is $((base + node - 1))"
    fi
    {
        echo "listeners.tcp.1 = 127.0.0.1:$2"
        echo 'distribution.listener.interface = 127.0.0.1'
        echo 'default_user = jms'
        echo 'default_pass = secret'
        echo 'auth_mechanisms.1 = PLAIN'
        echo 'anonymous_login_user = none'
        echo 'log.console = true'
        echo 'log.console.use_colors = off'
        echo 'log.file = false'
        if [[ $home != "$dir" ]]; then
            echo 'cluster_formation.peer_discovery_backend = classic_config'
            for peer in 1 2 3; do
                echo "cluster_formation.classic_config.nodes.$peer = rabbit$peer@localhost"
            done
        fi
    } >"$dir/rabbitmq.conf"
    echo '[].' >"$dir/plugins"
    [[ -f $home/.erlang.cookie ]] || (umask 077 && tr -d '\n-' </proc/sys/kernel/random/uuid >"$home/.erlang.cookie")

    export PATH=$rabbitmq/bin:$PATH HOME=$home ERL_EPMD_ADDRESS=127.0.0.1 ERL_EPMD_PORT=$((base + 9))
    # These reach the helper VMs that a node starts too.
    export ERL_AFLAGS='-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}'
    ERL_AFLAGS+=' +sbwt none +sbwtdcpu none +sbwtdio none'
    export RABBITMQ_NODENAME=rabbit$node@localhost RABBITMQ_DIST_PORT=$((base + 2 + node))
    # Left to name itself, a node first listens on every interface to see whether the port is free.
    export RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS="-sname $RABBITMQ_NODENAME
        -kernel inet_dist_listen_min $RABBITMQ_DIST_PORT -kernel inet_dist_listen_max $RABBITMQ_DIST_PORT"
    export RABBITMQ_CONFIG_FILE=$dir/rabbitmq.conf RABBITMQ_ENABLED_PLUGINS_FILE=$dir/plugins
    export RABBITMQ_MNESIA_BASE=$dir/data RABBITMQ_LOG_BASE=$dir RABBITMQ_SCHEDULER_BIND_TYPE=u
    cd "$dir"
    running "$home/epmd.pid" || detach "$home/epmd.pid" "$home/epmd.log" "$rabbitmq/lib/erlang/bin/epmd"
    until epmd -names >/dev/null 2>&1; do
        running "$home/epmd.pid" || fail "epmd did not start; see $home/epmd.log"
        sleep 0.02
    done
    # With this variable the start script becomes the server, so that the pid is the server's.
    RUNNING_UNDER_SYSTEMD=true launch "$dir" "$rabbitmq/lib/rabbitmq/sbin/rabbitmq-server"
)

start_rabbitmq() {
    launch_rabbitmq "$1" "$2"
    await "$1"
}

# evaluate CLUSTER_DIR EXPRESSION, on the first node that runs. Much quicker than rabbitmqctl.
evaluate() {
    local node
    for node in 1 2 3; do
        if running "$1/$node/pid"; then
            HOME=$1 "$rabbitmq/lib/erlang/bin/erl_call" -address "127.0.0.1:$(($(<"$1/cluster") + 2 + node))" \
                -R -timeout "$patience" -e <<<"$2"
            return
        fi
    done
    fail "no node is running in $1"
}

cluster() {
    local node members
    echo "$2" >"$1/cluster"
    for node in 1 2 3; do
        mkdir -p "$1/$node"
        launch_rabbitmq "$1/$node" $(($2 + node - 1))
    done
    for node in 1 2 3; do
        await "$1/$node" "$1"
    done
    members=$(evaluate "$1" 'length(rabbit_nodes:list_running()).') || true
    if [[ $members != '{ok, 3}' ]]; then
        halt KILL "$1"
        fail "the nodes did not form one cluster ($members); see $1/*/broker.log"
    fi
}

leader() {
    local name answer
    # As numbers, so that no name can be taken for Erlang.
    name=$(printf %s "$2" | od -An -v -tu1 | xargs | tr ' ' ,)
    answer=$(evaluate "$1" "{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<\"/\">>, queue, <<$name>>)),
        {ok, _, {_, Leader}} = ra:members(amqqueue:get_pid(Q)), Leader.")
    [[ $answer =~ ^\{ok,\ \'?rabbit([123])@ ]] || fail "found no leader of a quorum queue $2: $answer"
    echo "${BASH_REMATCH[1]}"
}

alarm() {
    local resource='{resource_limit, memory, node()}'
    case $2 in
    set) evaluate "$1" "rabbit_alarm:set_alarm({$resource, []})." ;;
    clear) evaluate "$1" "rabbit_alarm:clear_alarm($resource)." ;;
    *) usage ;;
    esac
}

directory() {
    mkdir -p "$1" && realpath "$1"
}

# Below the ports that Linux gives to clients, one of which could take that of a killed broker.
free_port() {
    local base used
    for base in $(seq 20000 10 31990 | shuf); do
        used=$(printf ':%04X|' $(seq "$base" $((base + 9))))
        if ! grep -qsE "^ *[0-9]+: [0-9A-F]+(${used%|}) " /proc/net/tcp /proc/net/tcp6; then
            echo "$base"
            return
        fi
    done
    fail "no ten ports in a row are free"
}

check_port() {
    [[ $1 =~ ^[1-9][0-9]{0,4}$ && $1 -le 65526 ]] || fail "$1 is not a port with nine more above it"
}

case ${1:-}:$# in
install:2) install "$2" ;;
start:4)
    check_port "$4"
    install "$2"
    dir=$(directory "$3")
    "start_$2" "$dir" "$4"
    ;;
cluster:3)
    check_port "$3"
    install rabbitmq
    dir=$(directory "$2")
    cluster "$dir" "$3"
    ;;
leader:3) leader "$(realpath "$2")" "$3" ;;
alarm:3) alarm "$(realpath "$2")" "$3" ;;
stop:2) halt TERM "$2" ;;
kill:2) halt KILL "$2" ;;
port:1) free_port ;;
*) usage ;;
esac
