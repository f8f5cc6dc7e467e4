# shellcheck shell=bash
# Programs that Debian lacks: PATH's, or else conda-forge's, which are kept in .cache. Sourced by the tiers.

# from_conda_forge PACKAGE=VERSION PROGRAM: print the program's path.
from_conda_forge() {
    local prefix=$PWD/.cache/${1/=/}
    mkdir -p .cache
    # Two tiers may want it at once.
    (
        flock 9
        if [ ! -x "$prefix/bin/$2" ]; then
            if ! command -v micromamba >/dev/null; then
                echo "This tier needs ${1/=/ } on PATH, or micromamba to get it from conda-forge." >&2
                exit 1
            fi
            micromamba create --quiet --yes --prefix "$prefix" --override-channels -c conda-forge "$1" >&2
        fi
    ) 9>"$prefix.lock" && echo "$prefix/bin/$2"
}

# python_of VERSION: print the path of that Python.
python_of() {
    # It is run, since a version manager puts the names of Pythons that are not active on PATH too.
    "python$1" -c 'import sys; print(sys.executable)' 2>/dev/null || from_conda_forge "python=$1" python
}

# Put the path of MySQL 8's server in CYBORG_MYSQLD.
need_mysql() {
    CYBORG_MYSQLD=${CYBORG_MYSQLD:-$(PATH="$PATH:/usr/sbin" command -v mysqld || true)}
    # MariaDB has a program of that name too, with a version from 10.
    if [[ $("$CYBORG_MYSQLD" --version 2>&1) != *" Ver 8."* ]]; then
        CYBORG_MYSQLD=$(from_conda_forge mysql-server=8 mysqld)
    fi
    export CYBORG_MYSQLD
}
