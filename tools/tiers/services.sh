# shellcheck shell=bash
# The tests start MariaDB, MySQL, PostgreSQL and RabbitMQ themselves, on loopback.
need mariadbd mariadb-server
need rabbitmq-server rabbitmq-server
need virsh libvirt-clients
need xmllint libxml2-utils
need qemu-system-x86_64 qemu-system-x86
PATH="$PATH$(printf ':%s' /usr/lib/postgresql/*/bin)" need initdb postgresql
# shellcheck source=tools/conda.sh
. tools/conda.sh
need_mysql
# Like the rolling upgrade, it needs the git history, which the default tier does not.
reno -q lint
# On a busy machine RabbitMQ takes a minute to start.
pytest -q -n 2 --dist worksteal --timeout 600 --only services "$@"
