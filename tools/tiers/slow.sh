# shellcheck shell=bash
# Needs only Python: the manual's build, and the tests that are marked as too slow for the default tier.
beside sphinx-build --quiet --fail-on-warning --fresh-env doc doc/build/html -- \
    pytest -q -n 2 --dist worksteal --only slow "$@"
