# shellcheck shell=bash
# The DevStack plugin against stand-ins for DevStack, the files in etc/, and every shell script's style.
need mariadbd mariadb-server
need rabbitmq-server rabbitmq-server
need visudo sudo
need curl curl
pytest -q --only devstack "$@"
