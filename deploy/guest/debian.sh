# shellcheck shell=bash
# Installs Debian in a directory: what `seed` and the stock templates have in common.

export LC_ALL=C PATH=$PATH:/usr/sbin:/sbin
umask 022

keyrings=/usr/share/keyrings
base_packages=(ca-certificates curl git less mount nano ncurses-term netbase passwd procps
    python-is-python3 python3 python3-pip python3-venv sudo)

say() { echo "${0##*/}: $*" >&2; }
die() {
    say "$*"
    exit 1
}

# check_host PROGRAM:PACKAGE...: what the caller needs besides mmdebstrap.
check_host() {
    [[ $EUID == 0 ]] || die "run this as root"
    [[ $(uname -m) == x86_64 ]] || die "the guest is x86_64, and so must this machine be"
    local need
    for need in mmdebstrap:mmdebstrap "$@"; do
        command -v "${need%:*}" >/dev/null || die "${need%:*} is missing: apt install ${need#*:}"
    done
    [[ -e $keyrings/debian-archive-keyring.gpg ]] ||
        die "Debian's keys are missing: apt install debian-archive-keyring"
}

# A Debian release is also signed with the key of the one before it, and no older one.
choose_suite() {
    if compgen -G "$keyrings/debian-archive-bookworm-automatic.*" >/dev/null; then
        echo trixie
    else
        echo bookworm
    fi
}

# install_debian SUITE WORK 'PACKAGE...' MMDEBSTRAP_OPTION...: makes WORK/root, with the packages
# and the base ones. A hook finds WORK in its environment.
install_debian() {
    local suite=$1 work=$2 packages="${base_packages[*]}${3:+ $3}"
    # In a mount namespace, so that no mount outlives an interrupted run.
    WORK=$work unshare --mount \
        mmdebstrap --mode=root --variant=apt --include="$packages" \
        --keyring="$keyrings/debian-archive-keyring.gpg" \
        --aptopt='Acquire::Retries "3"' --aptopt='Acquire::Languages "none"' \
        --dpkgopt='path-exclude=/usr/share/doc/*' \
        --dpkgopt='path-include=/usr/share/doc/*/copyright' \
        --dpkgopt='path-exclude=/usr/share/info/*' \
        --dpkgopt='path-exclude=/usr/share/locale/*/LC_MESSAGES/*' \
        --dpkgopt='path-exclude=/usr/share/man/*/*.gz' \
        "${@:4}" "$suite" "$work/root" >"$work/log" 2>&1 || {
        tail -n 30 "$work/log" >&2
        die "mmdebstrap failed (its last lines are above)"
    }
    # mmdebstrap copies these from the host. The agent writes the guest's own.
    rm -f "$work"/root/etc/{hostname,hosts,machine-id,resolv.conf}
}
