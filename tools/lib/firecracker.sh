# shellcheck shell=bash
# Finding Firecracker and its jailer.

# find_binary firecracker|jailer: prints the path that vm-manager would use.
find_binary() {
    local variable=SPACE_${1^^}_BIN path
    path=$(type -P -- "${!variable:-$1}") && realpath -- "$path"
}
