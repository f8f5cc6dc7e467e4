"""What doc/reference/notifications.md promises, read from RabbitMQ."""

import json
from contextlib import closing

from cyborg.tests.services.deployment import CARD, HOST
from cyborg.tests.support.site import GPU
from cyborg.tests.support.waiting import eventually


def read_until(channel, priority, event_type):
    """The notifications of one priority, up to the first of this type."""
    queue, found = f"notifications.{priority}", []
    channel.queue_declare(queue, auto_delete=False)
    while event_type not in (one["event_type"] for one in found):
        message = eventually(lambda: channel.basic_get(queue, no_ack=True), f"{event_type} after {found}")
        found.append(json.loads(json.loads(message.body)["oslo.message"]))
    assert {(one["priority"], one["publisher_id"]) for one in found} == {
        (priority.upper(), f"cyborg-conductor:{HOST}")
    }
    return found


def types(notifications):
    return [one["event_type"] for one in notifications]


def data(notification, name):
    payload = notification["payload"]
    version = "1.1" if name == "RequestPayload" else "1.0"
    assert (payload["cyborg_object.name"], payload["cyborg_object.version"]) == (name, version)
    return payload["cyborg_object.data"]


def test_binds_releases_cleans_and_device_changes_are_announced(deploy):
    site = deploy()
    site.start_all(oslo_messaging_notifications={"driver": "messagingv2"})
    channel = site.enter_context(closing(site.rabbitmq.connect())).channel()

    request = site.bind_gpu()
    *discoveries, started, ended, bound = read_until(channel, "info", "accelerator_request.bind.end")
    assert types(discoveries) == ["device.update"] * 2
    assert types([started, ended]) == ["operation.prepare.start", "operation.prepare.end"]
    assert data(bound, "RequestPayload") == {
        "uuid": request,
        "state": "Bound",
        "project_id": "blue",
        "device_profile_name": "gpu",
        "instance_uuid": site.admin.request(request)["instance_uuid"],
        "hostname": HOST,
        "device_rp_uuid": CARD,
        "failure_reason": None,
        "resource_class": "CUSTOM_PCI",
        "amount": 1,
    }

    site.hardware.change(GPU, reset_fails=True)
    site.nova.delete(request)
    *before, quarantined = read_until(channel, "info", "device.update")
    assert types(before) == ["accelerator_request.release", "operation.reclaim.start"]
    (failed,) = read_until(channel, "error", "operation.reclaim.error")
    assert f"reset of {GPU} failed" in data(failed, "OperationPayload")["error"]
    device = data(quarantined, "DevicePayload")
    assert (device["address"], device["uuid"]) == (GPU, data(failed, "OperationPayload")["device_uuid"])
    assert device["device_state"] == "error"

    site.hardware.change(GPU, reset_fails=False)
    site.admin.call("POST", f"/devices/{device['uuid']}/clean", expect=202)
    assert "operation.clean.start" in types(read_until(channel, "info", "operation.clean.end"))
    assert (
        data(read_until(channel, "info", "device.update")[-1], "DevicePayload")["device_state"] == "available"
    )

    site.hardware.unplug(GPU)
    eventually(lambda: data(read_until(channel, "info", "device.update")[-1], "DevicePayload")["missing"])
