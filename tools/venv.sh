# shellcheck shell=bash
# Sourced by the other tools, from the project's root.

find_python() {
    local candidate
    for candidate in ${PYTHON:-python3 python3.13 python3.12 python3.11}; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "Python 3.11 or later is needed. Install it, or name it in PYTHON." >&2
    return 1
}

# make_venv DIRECTORY REQUIREMENT...: install those, unless that was done since they last changed.
make_venv() {
    local venv=$1 wanted python
    shift
    wanted=$({ echo "$PWD $*"; cat setup.cfg ./*requirements.txt; } | cksum)
    if [ "$(cat "$venv/installed" 2>/dev/null)" = "$wanted" ]; then
        return
    fi
    echo "Installing into $venv ..." >&2
    if [ ! -x "$venv/bin/uv" ]; then
        python=$(find_python)
        "$python" -m venv "$venv"
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check uv
    fi
    # uv is much faster, but only pip reads pip's own settings, such as a mirror.
    "$venv/bin/uv" pip install --quiet --compile-bytecode --python "$venv/bin/python" "$@" ||
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
    echo "$wanted" >"$venv/installed"
}

enter_test_venv() {
    venv=${CYBORG_VENV:-$PWD/.venv}
    make_venv "$venv" -e '.[local,mysql,nvidia,postgresql,spdk]' -r test-requirements.txt
    export PATH="$venv/bin:$PATH"
}

# need COMMAND PACKAGE: fail, saying what to install, unless the command is there.
need() {
    if ! PATH="$PATH:/usr/sbin:/sbin" command -v "$1" >/dev/null; then
        echo "This tier needs $1. On Debian: apt-get install $2" >&2
        return 1
    fi
}
