# shellcheck shell=bash
# Vault, which the end-to-end tests of outside stores run. Debian has no package of it.

vault_version=2.0.1

# Installs it from conda-forge into build-vault/, unless there is a `vault` there or on the PATH.
# Without micromamba it only says so, and the tests that need it are skipped.
want_vault() {
    local prefix=$PWD/build-vault
    if [[ -x $prefix/bin/vault ]] || command -v vault >/dev/null; then
        return 0
    elif command -v micromamba >/dev/null; then
        conda_install "$prefix" "vault=$vault_version"
    else
        say "the tests against Vault will be skipped: put vault, or micromamba, on the PATH"
    fi
}
