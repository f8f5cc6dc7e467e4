"""A service that is told to stop loses no call."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from oslo_config import cfg

from cyborg.cmd.startup import load_options
from cyborg.objects.commands import Done, RescanHost
from cyborg.rpc import calls, transport
from cyborg.rpc.client import ConductorClient
from cyborg.rpc.server import Server
from cyborg.tests.support.site import config_text
from cyborg.tests.support.waiting import TIMEOUT, eventually


@pytest.fixture
def broker(rabbitmq, tmp_path):
    path = tmp_path / "cyborg.conf"
    options = {
        "DEFAULT": {"transport_url": rabbitmq.url(), "rpc_response_timeout": TIMEOUT // 2},
        "oslo_messaging_rabbit": {"amqp_auto_delete": True},
    }
    path.write_text(config_text(options))
    conf = load_options(cfg.ConfigOpts(), ["--config-file", str(path)], default_config_dirs=[])
    connected = transport.connect(conf)
    yield connected
    connected.cleanup()


def test_calls_that_come_while_a_server_finishes_its_last_go_to_another(broker):
    taken, may_finish, client = Counter(), threading.Event(), ConductorClient(broker)

    def start(name):
        def answer(command):
            taken[name] += 1
            if command.agent_uuid == "slow":
                may_finish.wait(TIMEOUT)
            return Done()

        server = Server(broker, calls.CONDUCTOR, name)
        server.serve(calls.RESCAN_HOST, answer)
        server.start()
        return server

    with ThreadPoolExecutor(100) as pool:

        def send(what):
            return pool.submit(client.call, calls.RESCAN_HOST, RescanHost(agent_uuid=what))

        leaving = start("leaving")
        work = [send("slow")]
        eventually(lambda: taken["leaving"], "the slow call to begin")
        staying = start("staying")
        try:
            work.append(pool.submit(leaving.stop))
            # The broker deals the calls out in turn, so by then one has stopped listening.
            eventually(lambda: work.append(send("quick")) or taken["staying"] > taken["leaving"] + 5)
            may_finish.set()
            assert [repr(one.exception()) for one in work if one.exception()] == []
        finally:
            may_finish.set()
            staying.stop()
    assert taken.total() == len(work) - 1
