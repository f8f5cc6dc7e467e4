"""Messages as oslo.versionedobjects serialises, checks and back-ports them, and as they are stored."""

import enum
import json
import types
import typing
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, NewType

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oslo_versionedobjects.exception import IncompatibleObjectVersion

from cyborg.objects.base import Message, Since
from cyborg.objects.errors import TooOld
from cyborg.objects.notifications import OperationPayload
from cyborg.objects.releases import CURRENT, OLDEST
from cyborg.objects.reports import HandleReport, PoolReport
from cyborg.objects.states import Action
from cyborg.objects.tasks import Nudge
from cyborg.tests.unit.fingerprints import MESSAGES

DATA, VERSION = "cyborg_object.data", "cyborg_object.version"
_SCALARS = {str: st.text(max_size=3), int: st.integers(), float: st.floats(0, 9), bool: st.booleans()}
PartId = NewType("PartId", int)


class SamplePart(Message):
    """No earlier release lists it, so they know its version 1.0."""

    VERSION = "1.1"
    id: PartId | None
    colour: Annotated[str | None, Since("1.1", droppable=True)] = None
    spare: Annotated[bool, Since("1.1")] = False


class SampleBox(Message):
    VERSION = "1.0"
    parts: list[SamplePart]
    lid: SamplePart | None = None


def values_of(hint):
    arguments = typing.get_args(hint)
    if isinstance(hint, NewType):
        return values_of(hint.__supertype__)
    if typing.get_origin(hint) in (types.UnionType, typing.Union):
        return values_of(arguments[0]) | st.none()
    if typing.get_origin(hint) is list:
        return st.lists(values_of(arguments[0]), max_size=2)
    if typing.get_origin(hint) is dict:
        return st.dictionaries(_SCALARS[str], values_of(arguments[1]), max_size=2)
    if issubclass(hint, Message):
        hints = typing.get_type_hints(hint)
        return st.builds(hint, **{name: values_of(hints[name]) for name in hint.fields})
    return st.sampled_from(hint) if issubclass(hint, enum.Enum) else _SCALARS[hint]


def as_json(primitive):
    return json.loads(json.dumps(primitive))


@pytest.mark.parametrize("kind", [*MESSAGES, SampleBox], ids=lambda kind: kind.__name__)
@settings(max_examples=5)
@given(st.data())
def test_a_message_is_the_same_after_the_wire_and_after_storage(kind, data):
    message = data.draw(values_of(kind))
    assert Message.obj_from_primitive(as_json(message.obj_to_primitive())) == message
    assert kind.from_plain(as_json(message.plain())) == message


def test_a_notification_has_the_documented_form():
    fields = {"uuid": "u", "action": "clean", "state": "failed", "device_uuid": "d", "hostname": "h"}
    payload = OperationPayload(**fields, error=None)
    assert payload.action is Action.CLEAN
    assert as_json(payload.obj_to_primitive()) == {
        "cyborg_object.name": "OperationPayload",
        "cyborg_object.namespace": "cyborg",
        VERSION: "1.0",
        DATA: {**fields, "error": None},
    }


def test_a_new_field_is_left_out_for_an_old_release_unless_it_matters():
    box = SampleBox(parts=[SamplePart(id=1, colour="red")], lid=SamplePart(id=None))
    wire = as_json(box.primitive_for(OLDEST))
    parts = [*wire[DATA]["parts"], wire[DATA]["lid"]]
    assert [(part[VERSION], part[DATA]) for part in parts] == [("1.0", {"id": 1}), ("1.0", {"id": None})]
    assert SampleBox.obj_from_primitive(box.primitive_for(CURRENT)) == box

    received = SampleBox.obj_from_primitive(wire)
    assert received != box
    assert received.parts == [SamplePart(id=1)]
    assert received.obj_to_primitive()[DATA]["lid"][VERSION] == "1.1"

    box.parts[0].spare = True
    for convert in (box.primitive_for, box.check_known_to):
        with pytest.raises(TooOld, match=f"Release {OLDEST.number} does not know 'spare'"):
            convert(OLDEST)
    with pytest.raises(IncompatibleObjectVersion):
        SamplePart.obj_from_primitive({**parts[0], VERSION: "1.10"})


def test_threads_can_back_port_one_message_at_once():
    box = SampleBox(parts=[SamplePart(id=number) for number in range(200)])
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(box.primitive_for, [OLDEST] * 12))
    assert results == [box.primitive_for(OLDEST)] * 12


def test_the_short_nudge_that_release_19_sends_is_understood():
    wire = {**Nudge(targets=[]).obj_to_primitive(), VERSION: "1.0", DATA: {"targets": ["a"]}}
    assert Message.obj_from_primitive(wire) == Nudge(targets=["a"], rescan=False)


HANDLE = {"key": "0", "type": "PCI", "info": {}}


@pytest.mark.parametrize("mistake", [{"key": None}, {"key": []}, {"cells": "12"}, {"info": ["a"]}])
def test_a_value_of_the_wrong_type_is_refused_by_name(mistake):
    ((name, value),) = mistake.items()
    with pytest.raises(ValueError, match=name):
        HandleReport(**{**HANDLE, **mistake})
    with pytest.raises(ValueError, match=name):
        setattr(HandleReport(**HANDLE), name, value)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({**HANDLE, "key": None}, "key"),
        ({**HANDLE, "key": 7}, "key"),
        ({**HANDLE, "cells": "12"}, "cells"),
        ({**HANDLE, "amount": "x"}, "'x'"),
        ({**HANDLE, "amount": 1.5}, "amount"),
        ({**HANDLE, "stateful": "false"}, "stateful"),
        ({**HANDLE, "info": ["a"]}, "'list'"),
        ({"key": "0", "info": {}}, "it lacks type"),
    ],
)
def test_what_arrives_is_checked_at_every_depth(data, cause):
    wire = PoolReport(total=1, template=HandleReport(**HANDLE)).obj_to_primitive()
    wire[DATA]["template"][DATA] = data
    with pytest.raises(ValueError, match=f"PoolReport: HandleReport: .*{cause}"):
        Message.obj_from_primitive(wire)


def test_what_was_stored_may_lack_a_default_or_have_a_later_releases_key():
    pool = PoolReport.from_plain({"total": 4, "later": 1, "template": {**HANDLE, "later": 1}})
    assert pool == PoolReport(total=4, step=1, template=HandleReport(**HANDLE))
    pool.plain()["template"]["info"]["changed"] = "in the copy"
    assert pool.template.info == {}
    with pytest.raises(ValueError, match="PoolReport: it lacks total"):
        PoolReport.from_plain({})
