"""What an agent sends for its host, taken from the broker once so that it can be sent at will."""

import json
from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

import oslo_messaging
from oslo_config import cfg

from benchmarks.beside_17.contenders import Contender
from cyborg.rpc.transport import client_for

_DATA = "cyborg_object.data"


class Captured(NamedTuple):
    topic: str
    call: dict[str, Any]

    def size(self) -> int:
        return len(json.dumps(self.call["args"]))


def capture(contender: Contender, label: str, method: str) -> Captured:
    """The agent's first call of that method after a restart, whereupon it is ended."""
    agent = contender.processes[f"agent-{label}"]
    with closing(contender.settings.rabbitmq.connect()) as connection:
        channel = connection.channel()
        queue = channel.queue_declare(exclusive=True).queue
        channel.queue_bind(queue, "cyborg", "#")

        def next_call() -> Captured | None:
            while message := channel.basic_get(queue, no_ack=True):
                call = json.loads(json.loads(message.body)["oslo.message"])
                if call["method"] == method and f"{contender.database}-{label}" in message.body:
                    return Captured(message.delivery_info["routing_key"], call)
            return None

        captured: Captured = agent.start().wait_until(next_call, f"a call of {method}")
    agent.kill()
    return captured


def sender(contender: Contender, captured: Captured) -> Callable[[int], Any]:
    conf = cfg.ConfigOpts()
    conf([])
    transport = oslo_messaging.get_rpc_transport(conf, contender.settings.transport_url)
    contender.callback(transport.cleanup)
    call = captured.call
    target = oslo_messaging.Target(exchange="cyborg", topic=captured.topic, version=call["version"])
    client = client_for(transport, target)
    context = {key.removeprefix("_context_"): value for key, value in call.items() if "_context_" in key}
    return lambda number: client.call(context, call["method"], **call["args"])


def with_eight_cards(report: Captured, host: str) -> Captured:
    """Cyborg 17's report of its fake device, made into one of eight devices with a handle each."""
    (fake,) = report.call["args"]["driver_device_list"]
    devices = []
    for number in range(8):
        device = json.loads(json.dumps(fake).replace("0c", f"1{number}"))
        deployable = device[_DATA]["deployable_list"][0][_DATA]
        deployable.update(name=f"{host}_{number}", num_accelerators=1)
        del deployable["attach_handle_list"][1:]
        devices.append(device)
    return Captured(report.topic, {**report.call, "args": {"hostname": host, "driver_device_list": devices}})
