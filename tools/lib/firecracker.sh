# shellcheck shell=bash
# The pinned release of Firecracker, and finding out whether this machine can run it.

firecracker_version=1.16.1
# Of firecracker-vVERSION-x86_64.tgz. The release has it too, in a .sha256.txt beside the archive.
# shellcheck disable=SC2034
firecracker_sha256=382a02a869e4d6d5cb14c40577f9545e8458021ea8b0b2d3fc10ec14d9c242e6

# find_binary firecracker|jailer: prints the path that vm-manager would use.
find_binary() {
    local variable=SPACE_${1^^}_BIN path
    path=$(type -P -- "${!variable:-$1}") && realpath -- "$path"
}

version_of() { "$1" --version 2>/dev/null | sed -n '1s/^[A-Za-z]* v//p'; }

# are_fit FIRECRACKER JAILER: whether they are of one release, and no older than the pinned one.
are_fit() {
    local version
    version=$(version_of "$1") && [[ -n $version && $(version_of "$2") == "$version" ]] &&
        printf '%s\n' "$firecracker_version" "$version" | sort --check=quiet --version-sort
}

has_firecracker() {
    local firecracker jailer
    firecracker=$(find_binary firecracker) && jailer=$(find_binary jailer) &&
        are_fit "$firecracker" "$jailer"
}

has_hardware_virtualization() { grep -qE '^flags.* (vmx|svm)( |$)' /proc/cpuinfo; }

has_kvm() { has_hardware_virtualization && [[ -c /dev/kvm ]] && (: <>/dev/kvm) 2>/dev/null; }

# Whether to install it: this machine could use it, lacks it, and the user has chosen nothing else.
wants_firecracker() {
    [[ -z ${SPACE_FIRECRACKER_BIN-}${SPACE_JAILER_BIN-} && ${SPACE_RUNTIME-} != qemu ]] &&
        has_hardware_virtualization && ! has_firecracker
}
