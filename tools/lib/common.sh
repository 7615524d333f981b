# shellcheck shell=bash
# What the scripts in tools/ share. Sourcing it moves to the top of the repository.

cd "$(dirname "${BASH_SOURCE[0]}")/../.." || exit
export PATH=$PATH:/usr/sbin:/sbin
# The services run as other users, and must be able to read what is built.
umask 022

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

die() {
    say "$*"
    exit 1
}

# Prints the comment at the top of the running script, which is its manual.
usage() { sed -n '2,/^[^#]/s/^# \?//p' "tools/${0##*/}"; }

need_root() { [[ $EUID == 0 ]] || die "this needs root: sudo tools/${0##*/}"; }

need_supported_host() {
    local system family
    system=$(uname -sm)
    [[ $system == 'Linux x86_64' ]] ||
        die "Spaceport runs on x86_64 Linux, and this is $system. Run this on an x86_64 Debian or" \
            "Ubuntu server, and reach it over SSH as README.md describes."
    family=$(grep -sE '^ID(_LIKE)?=' /etc/os-release || true)
    [[ $family == *debian* || $family == *ubuntu* ]] ||
        die "this installs packages with apt, so it needs Debian or Ubuntu. On another Linux," \
            "install the equivalents of tools/lib/packages.sh and follow docs/development.md."
}

# configure DIR [CMAKE_OPTION...]
configure() { cmake -S . -B "$1" -G Ninja --log-level=WARNING "${@:2}"; }

configure_fuzz() { CC=clang configure build-fuzz -DSPACE_FUZZ=ON; }

# conda_install PREFIX PACKAGE...: for the tests' programs that Debian has no package of.
conda_install() {
    micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge \
        "${@:2}" </dev/null
}

venv=$PWD/build-venv

# Installs the pinned tools of tools/requirements.txt, unless they are there.
need_venv() {
    local wanted
    wanted=$(echo "$venv" && python3 --version && cat tools/requirements.txt)
    [[ -e $venv/installed && $(<"$venv/installed") == "$wanted" ]] && return
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check -r tools/requirements.txt
    echo "$wanted" >"$venv/installed"
}
