"""Putting held handles back after a reboot, from the host's own notes, before anybody has to ask."""

import logging
from contextlib import suppress
from functools import partial

from cyborg.agent.probes import Probes
from cyborg.agent.scanner import Scanner
from cyborg.agent.state import State
from cyborg.drivers.base import Handle, Partitions
from cyborg.host.errors import InUse
from cyborg.objects.reports import DeviceReport

LOG = logging.getLogger(__name__)
_PATIENCE = 120


def restore_held_handles(scanner: Scanner, state: State) -> None:
    """A failure is only logged: the conductor's own restore tries again, and records it."""
    if not state.notes:
        return
    devices = [one for one in scanner.scan().devices if state.notes_on(one.identity) and not one.problem]
    restores = {one.identity.address: partial(_restore, scanner, state, one) for one in devices}
    for address, answer in Probes[None](lambda: None).run(restores, _PATIENCE).items():
        if error := answer.exception() if answer.done() else "it does not answer":
            LOG.error("The held handles of %s are not all restored: %s", address, error)


def _restore(scanner: Scanner, state: State, device: DeviceReport) -> None:
    driver, notes = scanner.drivers[device.driver], state.notes_on(device.identity)
    if isinstance(driver, Partitions) and any(device.handle(note.handle_key) is None for note in notes):
        with suppress(InUse):
            driver.partition(device, [note.handle_key for note in notes])
        device = scanner.look_at(device.driver, device.identity.address) or device
    for note in notes:
        if note.holder:
            driver.prepare(device, Handle(note.handle_key, note.handle_uuid))
