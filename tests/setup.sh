# shellcheck shell=bash disable=SC2034
# What the project needs from Debian or Ubuntu, and how it is built. Sourced by tests/run,
# tests/bench/run, examples/demo and systemd/make-deb.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export OPENBLAS_NUM_THREADS=1

BUILD_PACKAGES=(
    build-essential meson ninja-build pkg-config check libuv1-dev libopenblas-pthread-dev
    liblapacke-dev libmsgpack-dev libyaml-dev libmpfr-dev libjansson-dev libcsv-dev uthash-dev
    libnlopt-dev liblmdb-dev libmicrohttpd-dev libgnutls28-dev libjs-dygraphs libxxhash-dev
    zlib1g-dev tzdata libsystemd-dev libmosquitto-dev libcurl4-gnutls-dev libyajl-dev help2man
)
TEST_PACKAGES=(
    ccache git curl netcat-openbsd openssl systemd man-db dpkg-dev clang-format clang-tidy flake8
    mypy shellcheck python3-pytest python3-numpy python3-scipy python3-pandas python3-msgpack
    lld python3-venv python3-pip python3-setuptools python3-wheel python3-mesonpy
)
BENCH_PACKAGES=(libeigen3-dev redis-tools time)

# Some releases lack these. Without the first there are no clusters; tests of the rest are skipped.
OPTIONAL_BUILD_PACKAGES=(libnats-dev)
OPTIONAL_TEST_PACKAGES=(chromium chromium-driver fonts-dejavu-core python3-selenium python3-influxdb)

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

installed() {
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null)" = installed ]
}

# Prints those of the packages that the index has. Each call of apt is slow, so ask for all at once.
available() {
    LC_ALL=C apt-cache policy "$@" 2>/dev/null |
        awk -F: '/^[^ ]/ { name = $1 } /Candidate: [0-9]/ { print name }'
}

update_index() {
    [ -n "${index_is_fresh:-}" ] || as_root apt-get -o DPkg::Lock::Timeout=300 -qq update
    index_is_fresh=yes
}

install_packages() {
    if ! command -v dpkg-query >/dev/null; then
        echo "This is not Debian or Ubuntu; going on in the hope that these are there: $*" >&2
        return
    fi
    local package missing=()
    for package; do installed "$package" || missing+=("$package"); done
    [ ${#missing[@]} -gt 0 ] || return 0
    echo "Installing ${missing[*]}"
    update_index
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 -qq install \
        --no-install-recommends "${missing[@]}" >/dev/null
}

# Call it after install_packages, which fetches the index on a fresh machine.
install_optional_packages() {
    local package wanted=()
    for package; do installed "$package" || wanted+=("$package"); done
    [ ${#wanted[@]} = 0 ] || mapfile -t wanted < <(available "${wanted[@]}")
    [ ${#wanted[@]} = 0 ] || install_packages "${wanted[@]}"
}

# The packages of each peer's server. Before Debian 13, promtool comes with prometheus.
declare -A SERVER_PACKAGES=(
    [redis-server]="redis-server redis-tools" [nats-server]=nats-server [mosquitto]=mosquitto
    [influxd]=influxdb [prometheus]=prometheus [promtool]=promtool
)

# provide_servers PROGRAM...: puts these on PATH. Their packages are only unpacked, since
# installing them would start services that listen on this machine from then on.
provide_servers() {
    local program package wanted=() found=() peers=$ROOT/build-peers
    [[ $PATH = *"$peers"* ]] || export PATH=$PATH:/usr/sbin:$peers/usr/bin:$peers/usr/sbin
    for program; do
        # shellcheck disable=SC2206
        command -v "$program" >/dev/null || wanted+=(${SERVER_PACKAGES[$program]})
    done
    if [ ${#wanted[@]} = 0 ] || ! command -v apt-get >/dev/null; then return; fi
    mapfile -t found < <(available "${wanted[@]}")
    [ ${#found[@]} != 0 ] || { update_index && mapfile -t found < <(available "${wanted[@]}"); }
    [ ${#found[@]} != 0 ] || return 0
    echo "Unpacking ${found[*]} into build-peers/"
    mkdir -p "$peers"
    (cd "$peers" && apt-get -o APT::Sandbox::User="$(id -un)" -qq download "${found[@]}")
    for package in "$peers"/*.deb; do
        dpkg-deb -x "$package" "$peers"
        rm "$package"
    done
}

# filterd refuses replicas before nats-server 2.10.27, which Debian has from 13 on. On an earlier
# Debian that one package is unpacked from 13's index; elsewhere the tests of replicas are skipped.
upgrade_nats_server() {
    local version peers=$ROOT/build-peers keys=/usr/share/keyrings/debian-archive-keyring.gpg
    PATH=$peers/usr/sbin:$PATH
    version=$(nats-server -v 2>/dev/null) || return 0
    if [ ! -f $keys ] || dpkg --compare-versions "${version##* v}" ge 2.10.27; then return; fi
    echo "Unpacking Debian 13's nats-server into build-peers/"
    mkdir -p "$peers/apt/partial"
    echo "deb [signed-by=$keys] http://deb.debian.org/debian trixie main" >"$peers/trixie.list"
    local apt=(apt-get -qq -o APT::Sandbox::User="$(id -un)" -o Dir::Etc::SourceParts=-
        -o Dir::Etc::SourceList="$peers/trixie.list" -o Dir::State::Lists="$peers/apt"
        -o Dir::Cache="$peers/apt" -o Acquire::Languages=none)
    (cd "$peers" && "${apt[@]}" update && "${apt[@]}" download nats-server/trixie &&
        dpkg-deb -x nats-server_*.deb . && rm -r nats-server_*.deb apt) ||
        echo "That failed, so the tests of replicas will be skipped." >&2
    hash -r
}

# mosquitto's clients and libraries start no service, so they are installed.
install_mosquitto_clients() {
    install_packages mosquitto-clients
    install_optional_packages libdlt2 libwrap0
}

provide_test_servers() {
    provide_servers "${!SERVER_PACKAGES[@]}"
    upgrade_nats_server
}

install_build_packages() {
    install_packages "${BUILD_PACKAGES[@]}" "$@"
    install_optional_packages "${OPTIONAL_BUILD_PACKAGES[@]}"
}

# Shows a command's output only if it fails.
quietly() {
    local log
    log=$("$@" 2>&1) || { echo "$log" >&2; return 1; }
}

# configure DIR [OPTION...]: sets up a build folder, unless it is there.
configure() {
    [ -f "$1/build.ninja" ] || quietly meson setup "$1" "$ROOT" "${@:2}"
}
