"""Deliberate bugs, put into a service as it starts, to show that the checks can fail."""

import time
from contextlib import nullcontext

from cyborg.agent.state.cleaned import CleanedFunctions
from cyborg.agent.tasks import checks
from cyborg.conductor import transaction
from cyborg.conductor.allocation import transitions
from cyborg.conductor.inventory import reports
from cyborg.drivers.pci.passthrough import PassthroughDriver
from cyborg.host.privileged.control import Control

# Wide enough for two binds to meet.
_RACE_SECONDS = 0.2


def _break_the_lock():
    take = transitions.take

    def take_slowly(*arguments):
        time.sleep(_RACE_SECONDS)
        take(*arguments)

    transaction.Transaction.lock = lambda *arguments: None
    transitions.take = take_slowly


def _skip_the_clean():
    PassthroughDriver.reclaim = lambda *arguments: None


def _fail_the_clean():
    PassthroughDriver.reclaim = None


def _ignore_open_devices():
    Control._holding = lambda *arguments: nullcontext()


def _trust_what_is_unknown():
    reports._doubt_handles = lambda *arguments: None
    CleanedFunctions.__contains__ = lambda *arguments: True


def _override_holders():
    checks.has_ended = lambda *arguments: True


DEFECTS = {
    "lock": _break_the_lock,
    "clean": _skip_the_clean,
    "leak": _fail_the_clean,
    "open": _ignore_open_devices,
    "trust": _trust_what_is_unknown,
    "override": _override_holders,
}
