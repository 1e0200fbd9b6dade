#!/bin/sh
# What the build needs from the system.
#   packages.sh check CC PKG_CONFIG MODULE...   names what is missing, and installs nothing
#   packages.sh install GROUP...                installs what is missing with apt-get, saying so first
set -eu

packages_of() {
    case $1 in
    build) echo gcc libc6-dev binutils pkg-config libuv1-dev libmsgpack-dev libsystemd-dev libinih-dev zlib1g-dev \
        libbsd-dev libsqlite3-dev libjansson-dev ;;
    test) echo python3 python3-pytest python3-numpy python3-msgpack python3-pynvim python3-faiss python3-venv \
        python3-pip python3-setuptools python3-wheel python3-dev python3-distributed \
        python3-pandas python3-scipy python3-prometheus-client python3-matplotlib python3-sklearn neovim git man-db mount ;;
    lint) echo clang-format clang-tidy shellcheck python3-venv ;;
    fuzz) echo clang libclang-rt-dev python3-msgpack ;;
    model) echo spin gcc libc6-dev ;;
    deb) echo build-essential debhelper ;;
    guest) echo qemu-system-x86 mmdebstrap e2fsprogs ;;
    *) echo "unknown group of packages: $1" >&2 && exit 2 ;;
    esac
}

check() {
    compiler=$1 pkg_config=$2 missing=
    shift 2
    command -v "${compiler%% *}" >/dev/null || missing="$missing gcc libc6-dev"
    command -v "$pkg_config" >/dev/null || missing="$missing pkg-config"
    for module; do
        "$pkg_config" --exists "$module" 2>/dev/null && continue
        case $module in
        libuv) missing="$missing libuv1-dev" ;;
        zlib) missing="$missing zlib1g-dev" ;;
        msgpack*) missing="$missing libmsgpack-dev" ;;
        *) missing="$missing lib${module#lib}-dev" ;;
        esac
    done
    [ -n "$missing" ] || return 0
    echo "Missing:$missing" >&2
    echo "On Debian or Ubuntu: sudo apt-get install$missing" >&2
    exit 1
}

install() {
    wanted='' missing=''
    for group; do
        wanted="$wanted $(packages_of "$group")"
    done
    if ! command -v apt-get >/dev/null; then
        echo "There is no apt-get here, so nothing is installed. Needed, by their Debian names:$wanted"
        return
    fi
    for package in $wanted; do
        dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
            missing="$missing $package"
    done
    [ -n "$missing" ] || return 0
    sudo=
    [ "$(id -u)" = 0 ] || sudo=sudo
    echo "Installing with ${sudo:+sudo }apt-get:$missing"
    $sudo apt-get update -qq
    # shellcheck disable=SC2086 # a list of names
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $missing
}

action=$1
shift
case $action in
check) check "$@" ;;
install) install "$@" ;;
*) echo "usage: $0 check|install ..." >&2 && exit 2 ;;
esac
