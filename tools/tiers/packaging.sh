# shellcheck shell=bash
# The sdist, the wheel and a git URL, each installed outside the checkout on two Pythons.
need git git

# python_of VERSION: the path of that Python: PATH's, or else conda-forge's, which is kept in .cache.
python_of() {
    local python prefix=$PWD/.cache/python$1
    # Each is run, since a version manager puts the names of Pythons that are not active on PATH too.
    for python in "python$1" "$prefix/bin/python"; do
        if "$python" -c 'import sys; print(sys.executable)' 2>/dev/null; then
            return
        fi
    done
    if ! command -v micromamba >/dev/null; then
        echo "This tier needs python$1 on PATH, or micromamba to get it from conda-forge." >&2
        return 1
    fi
    micromamba create --quiet --yes --prefix "$prefix" --override-channels -c conda-forge "python=$1" >&2 &&
        echo "$prefix/bin/python"
}

oldest=$(python_of 3.11)
newest=$(python_of 3.13)
CYBORG_PYTHON_3_11=$oldest CYBORG_PYTHON_3_13=$newest pytest -q -n 2 --only packaging "$@"
