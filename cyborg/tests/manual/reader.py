"""Types a page's `console` blocks, and compares what they print. There, `...` stands for any text."""

import doctest
import re
import shlex
import time
from pathlib import Path

from cyborg.tests.programs import forked
from cyborg.tests.support.shell import Openstack
from cyborg.tests.support.waiting import TIMEOUT, eventually

ROOT = Path(__file__).parents[3]
_FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
# A reader is slow enough for the work in the background to end first. These change nothing, so are repeated.
_LOOKING = {"tree", "list", "explain"}


def blocks(page, language):
    return blocks_in((ROOT / page).read_text(), language)


def blocks_in(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def steps(session):
    """Each command of some `console` blocks, and what it is shown to print."""
    before, *parts = re.split(r"^\$ ", session.replace("\\\n", ""), flags=re.MULTILINE)
    assert (before, bool(parts)) == ("", True), session
    return [part.partition("\n")[::2] for part in parts]


def check_step(command, shown, type_in):
    """`type_in` takes the command, and returns what it printed."""
    deadline = time.monotonic() + TIMEOUT
    while not doctest.OutputChecker().check_output(shown, printed := type_in(command), _FLAGS):
        may_change = _LOOKING.intersection(shlex.split(command)) and time.monotonic() < deadline
        assert may_change, f"{command} printed:\n{printed}"
        time.sleep(0.2)


class Reader:
    """One who has pasted the `export` lines of a cyborg-local that runs in `home`."""

    def __init__(self, local, home, monkeypatch):
        for word in shlex.split(next(line for line in local.commands if "OS_CLOUD" in line))[1:]:
            monkeypatch.setenv(*word.split("=", 1))
        self.openstack = Openstack()
        self._home = home

    def follow(self, page, by_hand=None):
        """`by_hand` has what the page asks the reader to do to the hardware, by the command that follows."""
        for command, shown in steps("".join(blocks(page, "console"))):
            if deed := (by_hand or {}).pop(command, None):
                deed()
            if (words := shlex.split(command))[2:4] == ["claim", "create"]:
                self._wait_until_on_offer(words[4])
            check_step(command, shown, self._type)

    def _wait_until_on_offer(self, profile):
        eventually(lambda: self.openstack.json("device profile explain", profile)["fits"], profile)

    def _type(self, command):
        words = shlex.split(command)
        if words[:2] == ["openstack", "accelerator"]:
            return self.openstack.run("", *words[2:])
        return forked.output(self._home, *(re.sub("^~", str(self._home), word) for word in words))
