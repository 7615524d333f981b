# shellcheck shell=bash
# What the slow tests of the chart, the EKS reference and the alerts run.

kube_packages=(
    kubernetes-helm=4.2.0 kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16
    opentofu=1.11.5 terraform-provider-aws=6.46.0 terraform-provider-random=3.9.0
)

# conda-forge has no promtool. Debian 12 has it in the server's package, which would start the server.
unpack_promtool() (
    local package=prometheus work
    ! is_offered promtool || package=promtool
    work=$(mktemp -d)
    trap 'rm -r "$work"' EXIT
    cd "$work" && apt-get -qq -o APT::Sandbox::User=root download "$package" &&
        dpkg-deb --extract ./*.deb . && install -D usr/bin/promtool "$1"
)

# Installs them into build-kube/. What cannot be had is only reported, and its tests are skipped.
want_kube_tools() {
    local prefix=$PWD/build-kube
    if [[ -e $prefix/installed && $(<"$prefix/installed") == "${kube_packages[*]}" ]]; then
        :
    elif command -v micromamba >/dev/null; then
        rm -rf "$prefix"
        conda_install "$prefix" "${kube_packages[@]}"
        echo "${kube_packages[*]}" >"$prefix/installed"
    else
        say "the tests of the chart and of the EKS reference will be skipped: put micromamba on the PATH"
    fi
    [[ -x $prefix/bin/promtool ]] || unpack_promtool "$prefix/bin/promtool" ||
        say "the tests of the alerts will be skipped: apt has no promtool"
}
