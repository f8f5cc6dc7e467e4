"""A self-test as a program: whose it runs as, what it asks, and what it does about signals."""

import os
import pwd
import signal
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from types import FrameType

from oslo_config import cfg

from cyborg.agent.manager import DeviceManager
from cyborg.agent.state.file import FILE_NAME
from cyborg.common.files import DirectoryInUse
from cyborg.drivers.base import Stores
from cyborg.drivers.support.records import state_directory
from cyborg.host.errors import HostError
from cyborg.host.machine import Machine
from cyborg.host.privileged.setup import last_agent_id
from cyborg.manage.selftest import idle, report, versions
from cyborg.manage.selftest.trial import Trial, makes_volumes
from cyborg.objects.errors import Conflict, Invalid
from cyborg.objects.reports import DeviceReport

_NOT_PASSED = 3
_FROM_THE_TERMINAL = (signal.SIGINT, signal.SIGHUP)
_DIRTY = "The device is not clean, and the agent gives it to nobody until a clean has succeeded."


class _Interruption:
    """The first signal lets the step end and the clean run. The holder record covers a second one."""

    def __init__(self) -> None:
        self.number = 0
        for number in (*_FROM_THE_TERMINAL, signal.SIGTERM):
            # Under nohup, it is meant to go on.
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._handle)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        # A closing terminal sends more than one SIGHUP.
        if self.number and number != signal.SIGHUP:
            _say("Stopped. What was prepared or half erased goes to nobody until a clean has succeeded.")
            os._exit(128 + number)
        self.number = number
        _say("Stopping after this step and the clean. Interrupt it again to stop at once.")


def run(conf: cfg.ConfigOpts, machine: Machine, name: str, *, is_confirmed: bool) -> int:
    directory = state_directory(conf)
    _start_helper(machine)
    _become_owner_of(directory)
    with closing(_agents_parts(conf, machine, directory)) as devices:
        device = idle.find(devices, name)
        idle.check(devices, device)
        driver, interruption = devices.drivers[device.driver], None
        trial = Trial(devices, device, _say, lambda: bool(interruption and interruption.number))
        facts = dict(versions.of_the_host(driver))
        facts["Device"] = f"{device.identity.address}, {device.type}, on {device.driver}"
        facts["Tested so far on"] = f"{device.tested_on}"
        if conf.agent.simulated_host:
            facts["Hardware"] = "simulated, so this says nothing of a real device"
        facts |= versions.of_the_card(driver, device)
        trial.check()
        if trial.has_passed:
            if not is_confirmed:
                _confirm(device, has_data=isinstance(driver, Stores))
            interruption = _Interruption()
            trial.run()
        facts |= {label: text for label, text in versions.of_the_card(driver, device) if label not in facts}
        signal_number = interruption.number if interruption else 0
        verdict = "Did not pass." if not trial.has_passed else "Interrupted." if signal_number else "Passed."
        private = (conf.host, *{device.identity.serial or "", trial.device.identity.serial or ""})
        print(
            report.as_text(facts, trial.steps, f"{verdict} {_DIRTY}" if trial.is_dirty else verdict, private)
        )
    return 128 + signal_number if signal_number else 0 if trial.has_passed else _NOT_PASSED


def _start_helper(machine: Machine) -> None:
    """It inherits ignored signals, so that a Ctrl-C leaves it there for the clean."""
    with _ignoring(_FROM_THE_TERMINAL):
        try:
            machine.consumer.close()
        except HostError as error:
            raise Conflict(f"{error} Without a sudoers rule for it, run this command as root.") from None


@contextmanager
def _ignoring(numbers: tuple[int, ...]) -> Iterator[None]:
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _become_owner_of(directory: Path) -> None:
    """The agent could not change records that another user had made."""
    nearest = next(one for one in (directory, *directory.absolute().parents) if os.path.exists(one))  # noqa: PTH110
    status = nearest.stat()
    if os.geteuid() == 0 and status.st_uid:
        groups = []
        with suppress(KeyError):
            groups = os.getgrouplist(pwd.getpwuid(status.st_uid).pw_name, status.st_gid)
        os.setgroups(groups)
        os.setgid(status.st_gid)
        os.setuid(status.st_uid)
    elif nearest == directory and os.geteuid() != status.st_uid:
        raise Conflict(f"{directory} is another user's. Run this command as root, or as that user.")


def _agents_parts(conf: cfg.ConfigOpts, machine: Machine, directory: Path) -> DeviceManager:
    """With the agent's lock, and only if these are the records of the agent that runs on this host."""
    last = last_agent_id(machine.kernel)
    elsewhere = Conflict(
        f"An agent has run on this host whose records are not in {directory}, so its holders are not known. "
        "Run this command with that agent's configuration, or set [agent] state_dir to its directory."
    )
    if last and not (directory / FILE_NAME).exists():
        raise elsewhere
    try:
        devices = DeviceManager(conf, machine)
    except DirectoryInUse:
        raise Conflict(
            f"The agent or another self-test is using {directory}. Stop the agent first, as with "
            "'systemctl stop cyborg-agent'. Its holders keep their devices meanwhile."
        ) from None
    if last not in (None, devices.agent_uuid):
        devices.close()
        raise elsewhere
    return devices


def _confirm(device: DeviceReport, *, has_data: bool) -> None:
    identity = device.identity
    if any(map(makes_volumes, device.deployables)):
        effect = f"makes two small volumes in the free space of {identity.address}, and erases them"
    else:
        serial = f", serial number {identity.serial!r}" if identity.serial else ""
        what = "ERASES ALL DATA on" if has_data else "resets, and so erases the memory of,"
        effect = f"{what} {identity.address} ({identity.ids}{serial})"
    if device.pending_layout:
        effect += ", after giving it its delegated layout"
    if device.type == "FPGA":
        effect += ". As after a tenant, its image may then be overwritten, or the card quarantined"
    if not (sys.stdin and sys.stdin.isatty()):
        raise Invalid(f"The self-test {effect}. There is no terminal to ask on, so that needs --yes.")
    _say(f"The self-test {effect}.\nType yes to go on: ", end="")
    if sys.stdin.buffer.readline().strip().lower() != b"yes":
        raise Invalid("The answer was not yes, so the device was left as it is.")


def _say(text: str, end: str = "\n") -> None:
    """A signal's handler may call it, and a terminal that has gone must not stop a clean."""
    with suppress(OSError):
        os.write(sys.stderr.fileno(), f"{text}{end}".encode(errors="backslashreplace"))
