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
    python3-venv python3-pip python3-setuptools python3-wheel python3-mesonpy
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

available() {
    [[ $(LC_ALL=C apt-cache policy "$1" 2>/dev/null) =~ Candidate:\ [0-9] ]]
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
    for package; do
        if ! installed "$package" && available "$package"; then wanted+=("$package"); fi
    done
    [ ${#wanted[@]} = 0 ] || install_packages "${wanted[@]}"
}

# provide_server PROGRAM PACKAGE...: puts a peer's server on PATH. Its packages are only unpacked,
# since installing them would start a service that listens on this machine from then on.
provide_server() {
    local program=$1 peers=$ROOT/build-peers package
    shift
    [[ $PATH = *"$peers"* ]] || export PATH=$PATH:/usr/sbin:$peers/usr/bin:$peers/usr/sbin
    if command -v "$program" >/dev/null || ! command -v apt-get >/dev/null; then return; fi
    available "$1" || update_index
    mkdir -p "$peers"
    for package; do
        available "$package" || continue
        echo "Unpacking $package into build-peers/"
        (cd "$peers" && apt-get -o APT::Sandbox::User="$(id -un)" -qq download "$package" &&
            dpkg-deb -x "$package"_*.deb . && rm "$package"_*.deb)
    done
}

# filterd refuses replicas before nats-server 2.10.27, which Debian has from 13 on. On an earlier
# Debian that one package is unpacked from 13's index; elsewhere the tests of replicas are skipped.
provide_nats_server() {
    provide_server nats-server nats-server
    local version peers=$ROOT/build-peers keys=/usr/share/keyrings/debian-archive-keyring.gpg
    PATH=$peers/usr/sbin:$PATH
    version=$(nats-server -v 2>/dev/null) || return 0
    if [ ! -f $keys ] || dpkg --compare-versions "${version##* v}" ge 2.10.27; then return; fi
    echo "Unpacking Debian 13's nats-server into build-peers/"
    mkdir -p "$peers/apt/partial"
    echo "deb [signed-by=$keys] http://deb.debian.org/debian trixie main" >"$peers/trixie.list"
    local apt=(apt-get -qq -o APT::Sandbox::User="$(id -un)" -o Dir::Etc::SourceParts=-
        -o Dir::Etc::SourceList="$peers/trixie.list" -o Dir::State::Lists="$peers/apt"
        -o Dir::Cache="$peers/apt")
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
    provide_server redis-server redis-server redis-tools
    provide_nats_server
    provide_server mosquitto mosquitto
    provide_server influxd influxdb
    provide_server prometheus prometheus
    provide_server promtool promtool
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
