# shellcheck shell=bash
# Docker Compose, for the slow tests of compose/. Debian 12 has only its first version.

compose_version=5.5.1

# Installs it from conda-forge into build-compose/. Without micromamba it only says so.
want_compose() {
    local prefix=$PWD/build-compose
    if [[ -x $prefix/bin/docker-compose ]]; then
        return 0
    elif command -v micromamba >/dev/null; then
        conda_install "$prefix" "docker-compose=$compose_version"
    else
        say "the tests of compose will be skipped: put micromamba on the PATH"
    fi
}
