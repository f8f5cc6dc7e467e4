"""Deliberate bugs, put into a service as it starts, to show that the checks can fail."""

import time
from contextlib import nullcontext

from cyborg.conductor import transaction
from cyborg.conductor.allocation import transitions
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


# Each with the service that it is in.
DEFECTS = {
    "lock": ("conductor", _break_the_lock),
    "clean": ("agent", _skip_the_clean),
    "leak": ("agent", _fail_the_clean),
    "open": ("agent", _ignore_open_devices),
}
