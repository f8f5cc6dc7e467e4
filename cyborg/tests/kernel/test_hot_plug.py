"""Cards that QEMU plugs in and pulls out. The agent's timers are set to a day, so only events show them."""

import pytest

from cyborg.tests.kernel.lab.equipment import SLOTS


@pytest.fixture
def udevd(host):
    # With no rules, so that it loads no drivers and renames no interfaces.
    host.guest.shell(
        "mount -t tmpfs none /lib/udev/rules.d; /lib/systemd/systemd-udevd --daemon >/dev/null 2>&1;"
        "udevadm control --ping --timeout 300"
    )
    yield
    host.guest.shell("udevadm control --exit --timeout 300; rm -r /run/udev")


def plug_in_and_pull_out(host, slot):
    card = SLOTS[slot]
    host.guest.qmp("device_add", driver="virtio-rng-pci", bus=slot, id=f"in-{slot}")
    host.wait_for_offer(card)
    host.guest.qmp("device_del", id=f"in-{slot}")
    host.wait(lambda: host.device(card)["missing"], "it to be missed")
    host.wait_for_offer(card, 0)


def test_hot_plug_shows_without_udevd(host):
    host.guest.shell("test ! -e /run/udev/control")
    plug_in_and_pull_out(host, "slot2")


def test_hot_plug_shows_with_udevd(host, udevd):
    plug_in_and_pull_out(host, "slot3")
