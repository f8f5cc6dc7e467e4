#!/usr/bin/env bash
# run_phases.sh PLUGIN_DIRECTORY PHASE...: call the plugin as DevStack does, all phases in one shell.
set -o errexit
plugin=$1
shift

# shellcheck source=cyborg/tests/devstack/stand_ins.sh
source "$(dirname "$0")/stand_ins.sh"
# shellcheck source=/dev/null
source "$ROOT/localrc"
# shellcheck source=/dev/null
source "$plugin/settings"
for phase; do
    case $phase in
        unstack | clean) arguments=("$phase") ;;
        *) arguments=(stack "$phase") ;;
    esac
    # shellcheck source=/dev/null
    source "$plugin/plugin.sh" "${arguments[@]}"
done
