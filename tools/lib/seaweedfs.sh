# shellcheck shell=bash
# SeaweedFS, the S3 server that the end-to-end tests run. Debian has no package of it.

seaweedfs_version=4.18

# Installs it from conda-forge into build-seaweedfs/, unless there is a `weed` there or on the PATH.
# Without micromamba it only says so, and the tests that need it are skipped.
want_seaweedfs() {
    local prefix=$PWD/build-seaweedfs
    if [[ -x $prefix/bin/weed ]] || command -v weed >/dev/null; then
        return 0
    elif command -v micromamba >/dev/null; then
        conda_install "$prefix" "seaweedfs=$seaweedfs_version"
    else
        say "the tests against S3 will be skipped: put SeaweedFS's weed, or micromamba, on the PATH"
    fi
}
