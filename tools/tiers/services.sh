# shellcheck shell=bash
# The tests start MariaDB, PostgreSQL and RabbitMQ themselves, on loopback.
need mariadbd mariadb-server
need rabbitmq-server rabbitmq-server
need virsh libvirt-clients
need xmllint libxml2-utils
need qemu-system-x86_64 qemu-system-x86
PATH="$PATH$(printf ':%s' /usr/lib/postgresql/*/bin)" need initdb postgresql
# Like the rolling upgrade, it needs the git history, which the default tier does not.
reno -q lint
# More workers than cores, since these tests often wait. On a busy machine RabbitMQ takes a minute to start.
flags=(-q -n 3 --timeout 600)
# The long fault test goes first, and the others run beside it.
pytest "${flags[@]}" cyborg/tests/faults cyborg/tests/services "$@"
CYBORG_TEST_DATABASE=mariadb CYBORG_TEST_TRANSPORT=rabbitmq \
    pytest "${flags[@]}" cyborg/tests/functional "$@"
CYBORG_TEST_DATABASE=postgresql pytest "${flags[@]}" cyborg/tests/functional "$@"
