# shellcheck shell=bash
# The tests start MariaDB, PostgreSQL and RabbitMQ themselves, on loopback.
need mariadbd mariadb-server
need rabbitmq-server rabbitmq-server
PATH="$PATH$(printf ':%s' /usr/lib/postgresql/*/bin)" need initdb postgresql
# More workers than cores, since these tests often wait for a timer.
pytest -q -n 3 cyborg/tests/services "$@"
CYBORG_TEST_DATABASE=mariadb CYBORG_TEST_TRANSPORT=rabbitmq pytest -q -n 3 cyborg/tests/functional "$@"
CYBORG_TEST_DATABASE=postgresql pytest -q -n 3 cyborg/tests/functional "$@"
