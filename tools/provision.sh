#!/bin/sh
# Installs the programs that a step of the Makefile lacks: Debian's packages, and pyright in build/.
# Usage: provision.sh venv|build|test|sanitize|pyright|lint
set -eu

has_command() {
    command -v "$1" >/dev/null
}

has_header() {
    echo "#include <$1>" | ${CC:-cc} -E - >/dev/null 2>&1
}

has_llvm() {
    [ -z "${LLVM_CONFIG:-}" ] || return 0
    IFS=:
    for folder in $PATH; do
        for config in "$folder"/llvm-config*; do
            [ -x "$config" ] && [ "$("$config" --version | cut -d. -f1)" -ge 14 ] &&
                [ -f "$("$config" --includedir)/llvm-c/LLJIT.h" ] && return 0
        done
    done
    return 1
}

# Debian has no pyright. Both sources hold Microsoft's npm package, and only that is kept.
install_pyright() {
    version=1.1.408
    ! grep -qs "\"version\": \"$version\"" build/pyright/package.json || return 0
    download=$PWD/build/pyright-download
    rm -rf build/pyright "$download"
    mkdir -p build
    if has_command micromamba; then
        micromamba create -y -q --no-deps -p "$download" -c conda-forge "pyright=$version"
        package=$(find "$download" -type d -path '*/site-packages/pyright/dist')
    else
        npm install --silent --prefix "$download" "pyright@$version"
        package=$download/node_modules/pyright
    fi
    mv "$package" build/pyright
    rm -rf "$download"
}

perf_package() {
    if grep -qs '^ID.*ubuntu' /etc/os-release; then
        echo linux-tools-generic
    else
        echo linux-perf
    fi
}

install_packages() {
    if ! has_command apt-get; then
        echo "kernpkg needs what Debian packages as: $*. Install the equivalents and try again." >&2
        exit 1
    fi
    echo "kernpkg needs these system packages, and will now install them with apt-get: $*"
    sudo=
    [ "$(id -u)" = 0 ] || sudo=sudo
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

missing=
case $1 in
venv)
    # The system's Python comes without its headers and without ensurepip.
    "${PYTHON:-python3}" -c 'import ensurepip, os, sysconfig
os.stat(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null ||
        missing="python3-venv python3-dev"
    ;;
build)
    has_command c++ || missing="g++"
    (has_llvm) || missing="$missing llvm-dev libzstd-dev"
    has_header zlib.h || missing="$missing zlib1g-dev"
    ;;
test)
    has_command valgrind || missing="valgrind"
    has_command gdb || missing="$missing gdb"
    # `perf` may be only a wrapper that asks for the real one.
    perf --version >/dev/null 2>&1 || missing="$missing $(perf_package)"
    ;;
sanitize)
    has_command clang || missing="clang"
    [ -f "$(clang "-print-file-name=libclang_rt.asan-$(uname -m).so" 2>/dev/null)" ] ||
        missing="$missing libclang-rt-dev"
    has_command llvm-symbolizer || missing="$missing llvm"
    ;;
pyright)
    has_command node || missing="nodejs"
    has_command micromamba || has_command npm || missing="$missing npm"
    ;;
lint)
    has_command clang-format || missing="clang-format"
    has_command clang-tidy || missing="$missing clang-tidy"
    ;;
esac
# shellcheck disable=SC2086
[ -z "$missing" ] || install_packages $missing
[ "$1" != pyright ] || install_pyright
