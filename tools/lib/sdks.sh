# shellcheck shell=bash
# E2B's own clients, which the end-to-end tests drive. tools/sdks/ pins them.

install_python_sdk() {
    local prefix=$1/python-$2
    python3 -m venv --clear --without-pip "$prefix"
    # shellcheck disable=SC2154
    "$venv/bin/pip" --python "$prefix/bin/python" install --quiet --disable-pip-version-check \
        --no-deps -r "tools/sdks/python-$2.txt"
}

# The SDK needs Node 22.19, which no Debian has. The pinned Playwright brings a newer one.
install_npm_sdks() {
    local prefix=$1/npm
    mkdir -p "$prefix/bin"
    cp "$venv"/lib/python*/site-packages/playwright/driver/node "$prefix/bin/node"
    cp tools/sdks/package.json tools/sdks/package-lock.json "$prefix"
    # Debian's npm runs only on Debian's Node. That is enough for unpacking.
    (cd "$prefix" && npm ci --ignore-scripts --no-engine-strict --no-audit --no-fund \
        --no-update-notifier --loglevel=error >/dev/null)
}

# Installs them into build-sdks/, unless they are there. Comes after need_venv.
want_sdks() {
    local prefix wanted jobs=() job
    if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        say "the tests of E2B's SDKs will be skipped: the newest needs Python 3.11"
        return 0
    fi
    prefix=$(realpath build-sdks)
    wanted=$(echo "$prefix" && python3 --version && cat tools/sdks/* | sha256sum)
    [[ -e $prefix/installed && $(<"$prefix/installed") == "$wanted" ]] && return
    rm -rf "$prefix/installed" "$prefix/calls"
    install_python_sdk "$prefix" old &
    jobs+=($!)
    install_python_sdk "$prefix" new &
    jobs+=($!)
    install_npm_sdks "$prefix"
    for job in "${jobs[@]}"; do wait "$job"; done
    echo "$wanted" >"$prefix/installed"
}
