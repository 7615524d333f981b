# shellcheck shell=bash
# The distribution's packages that Spaceport needs, and their installation.

image_packages=(ca-certificates cpio debian-archive-keyring e2fsprogs kmod mmdebstrap xz-utils zstd)
build_packages=(
    gcc libc6-dev cmake dpkg-dev ninja-build pkg-config protobuf-c-compiler
    libbtrfsutil-dev libcurl4-openssl-dev libevent-dev libgrpc-dev libhiredis-dev libjansson-dev
    libmnl-dev libnftnl-dev libpq-dev libprotobuf-c-dev libseccomp-dev libssl-dev
    libarchive-dev libc-ares-dev libexpat1-dev libext2fs-dev libnghttp2-dev libwslay-dev libzstd-dev
    libacl1-dev libbz2-dev liblzma-dev zlib1g-dev llhttp
)
run_packages=(btrfs-progs curl postgresql qemu-system-x86 redis-server)
test_packages=(
    clang clang-rt clang-tidy iproute2 libcmocka-dev nftables procps python3-venv runc shellcheck
    git nghttp2-server npm tmux xfsprogs zsh
    buildah busybox-static docker-registry skopeo umoci
)
docker_packages=(dockerd docker)

is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null) == installed* ]]; }

is_offered() { [[ $(LC_ALL=C apt-cache policy "$1") == *'Candidate: '[0-9]* ]]; }

# Whether the need is met, perhaps by another package than the one that we would install.
is_present() {
    case $1 in
    llhttp) is_installed libllhttp-dev || is_installed node-llhttp ;;
    clang-rt)
        compgen -G "$(clang -print-resource-dir 2>/dev/null)/lib/*/libclang_rt.fuzzer*" >/dev/null
        ;;
    postgresql) compgen -G '/usr/lib/postgresql/*/bin/postgres' >/dev/null ;;
    # Debian's package would displace Docker's, which has this program too.
    runc) command -v runc >/dev/null ;;
    npm | dockerd | docker) command -v "$1" >/dev/null ;;
    *) is_installed "$1" ;;
    esac
}

# Prints this release's name for the package, if it needs one.
package_name() {
    case $1 in
    llhttp) if is_offered libllhttp-dev; then echo libllhttp-dev; else echo node-llhttp; fi ;;
    clang-rt) if is_offered libclang-rt-dev; then echo libclang-rt-dev; fi ;;
    # The distribution's engine, by a pattern. Later releases have its client apart.
    dockerd) echo '?and(?name(^docker[.]),?not(?virtual))' ;;
    docker) if is_offered docker-cli; then echo docker-cli; else package_name dockerd; fi ;;
    *) echo "$1" ;;
    esac
}

# A stack runs its own PostgreSQL and Redis, so the distribution's get no cluster and stay off.
# Those that were installed before are left as they are.
no_cluster_file=/etc/postgresql-common/createcluster.d/spaceport.conf

forbid_cluster() {
    mkdir -p "${no_cluster_file%/*}"
    echo 'create_main_cluster = false' >"$no_cluster_file"
}

# Docker's package starts its engine, which would change the machine's firewall.
docker_units=(docker.service docker.socket)

forbid_docker() { [[ ! -d /run/systemd/system ]] || systemctl mask --runtime "${docker_units[@]}"; }

# The tests run their own engine and registry too. The package's would take anybody's pushes.
disable_servers() {
    local name
    for name; do
        case $name in
        redis-server)
            [[ -e /etc/init.d/$name ]] || continue
            update-rc.d "$name" disable
            invoke-rc.d "$name" stop || true
            ;;
        docker-registry)
            [[ ! -e /etc/init.d/$name ]] || update-rc.d "$name" disable
            [[ ! -d /run/systemd/system ]] || systemctl disable --now "$name" || true
            ;;
        dockerd)
            [[ ! -e /etc/init.d/docker ]] || update-rc.d docker disable
            [[ -d /run/systemd/system ]] || continue
            systemctl unmask --runtime "${docker_units[@]}" || true
            systemctl disable "${docker_units[@]}" || true
            ;;
        esac
    done
}

# install_packages GROUP...: of image, build, run, test and docker. Leaves apt alone if nothing is
# missing.
install_packages() (
    local needs=() missing=() names group need
    for group; do
        case $group in
        image) needs+=("${image_packages[@]}") ;;
        build) needs+=("${build_packages[@]}") ;;
        run) needs+=("${run_packages[@]}") ;;
        test) needs+=("${test_packages[@]}") ;;
        docker) needs+=("${docker_packages[@]}") ;;
        esac
    done
    for need in "${needs[@]}"; do
        is_present "$need" || missing+=("$need")
    done
    ((${#missing[@]})) || return 0

    # An unrelated source that is broken must not stop us: the installation says if it matters.
    apt-get -q update || true
    mapfile -t names < <(for need in "${missing[@]}"; do package_name "$need"; done)

    trap 'rm -f "$no_cluster_file"; disable_servers "${missing[@]}"' EXIT
    [[ ${missing[*]} != *postgresql* ]] || forbid_cluster
    [[ ${missing[*]} != *dockerd* ]] || forbid_docker
    DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
        apt-get -q -y -o DPkg::Lock::Timeout=300 -o Acquire::Retries=3 \
        install --no-install-recommends --no-remove "${names[@]}" </dev/null
)
