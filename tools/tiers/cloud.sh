# shellcheck shell=bash
# Our services in a real OpenStack from PyPI, which the tests start on loopback.
need curl curl
need git git
need visudo sudo
# shellcheck source=tools/cloud.sh
. tools/cloud.sh
pytest -q --timeout 900 --only cloud "$@"
