from contextlib import ExitStack

import pytest

from cyborg.tests.devstack.cloud import Cloud
from cyborg.tests.devstack.machine import Machine
from cyborg.tests.support.servers import MariaDB, RabbitMQ


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    yield machine
    machine.close()


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    servers = [kind(tmp_path_factory.mktemp(kind.__name__)) for kind in (MariaDB, RabbitMQ)]
    with ExitStack() as stack:
        for server in reversed(servers):
            stack.callback(server.close)
            server.launch()
        for server in servers:
            server.start()
        yield servers


@pytest.fixture
def cloud(machine, servers):
    cloud = Cloud(machine, *servers)
    yield cloud
    machine.close()
    cloud.close()
