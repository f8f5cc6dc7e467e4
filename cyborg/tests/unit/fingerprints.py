"""What goes over the wire, as each release knows it. Run as a module, it records the current release."""

import enum
import inspect
import types
import typing
from pathlib import Path

from cyborg.objects import errors, notifications
from cyborg.objects.base import Message
from cyborg.objects.releases import CURRENT, is_past
from cyborg.rpc import calls

RECORDS = Path(__file__).with_name("recorded")
MESSAGES = [one for one in Message.__subclasses__() if one.__module__.startswith("cyborg.objects.")]
METHODS = [one for one in vars(calls).values() if isinstance(one, calls.Method)]


def subclasses_in(module, base):
    return [one for one in vars(module).values() if inspect.isclass(one) and base in one.__mro__[1:]]


def fields_in(release, message):
    version = release.objects.get(message.__name__, "1.0")
    return {
        name: hint
        for name, hint in typing.get_type_hints(message).items()
        if name in message.fields
        and not (name in message.additions and is_past(message.additions[name].version, version))
    }


def fingerprint(release):
    """Lines, so that two changes seldom conflict and a failure shows what differs."""
    lines = {f"topic {topic.name} {topic.version_in(release)}" for topic in (calls.CONDUCTOR, calls.AGENT)}

    def describe(hint):
        if isinstance(hint, typing.NewType):
            return describe(hint.__supertype__)
        if typing.get_origin(hint) in (types.UnionType, typing.Union):
            return f"{describe(typing.get_args(hint)[0])} | None"
        if origin := typing.get_origin(hint):
            return f"{origin.__name__}[{', '.join(map(describe, typing.get_args(hint)))}]"
        if issubclass(hint, enum.Enum):
            return f"one of {'/'.join(sorted(hint))}"
        if issubclass(hint, Message):
            lines.add(f"message {hint.__name__} {release.objects.get(hint.__name__, '1.0')}")
            for name, inner in fields_in(release, hint).items():
                lines.add(f"message {hint.__name__}.{name}: {describe(inner)}")
        return hint.__name__

    for method in METHODS:
        if not is_past(method.since, method.topic.version_in(release)):
            signature = f"({describe(method.argument)}) -> {describe(method.reply)}"
            lines.add(f"method {method.topic.name} {method.name} {signature}")
    for payload in subclasses_in(notifications, Message):
        describe(payload)
    known = [one for one in subclasses_in(errors, errors.CyborgError) if one.since <= release.number]
    return sorted({*lines, *(f"error {one.__name__}" for one in known)})


def recorded(release):
    return (RECORDS / f"{release.number}.txt").read_text().splitlines()


if __name__ == "__main__":
    (RECORDS / f"{CURRENT.number}.txt").write_text("\n".join(fingerprint(CURRENT)) + "\n")
