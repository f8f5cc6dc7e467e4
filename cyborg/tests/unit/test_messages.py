"""Our quick codec against oslo.versionedobjects' own, on every message."""

import enum
import json
import types
import typing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oslo_versionedobjects.exception import IncompatibleObjectVersion

from cyborg.objects.base import DATA, VERSION, Message
from cyborg.objects.errors import TooOld
from cyborg.objects.releases import OLDEST
from cyborg.objects.reports import HandleReport
from cyborg.objects.tasks import Nudge
from cyborg.tests.unit.fingerprints import MESSAGES

_SCALARS = {str: st.text(max_size=3), int: st.integers(), float: st.floats(0, 9), bool: st.booleans()}


def values_of(hint):
    arguments = typing.get_args(hint)
    if isinstance(hint, types.UnionType):
        return values_of(arguments[0]) | st.none()
    if typing.get_origin(hint) is list:
        return st.lists(values_of(arguments[0]), max_size=2)
    if typing.get_origin(hint) is dict:
        return st.dictionaries(_SCALARS[str], values_of(arguments[1]), max_size=2)
    if issubclass(hint, Message):
        hints = typing.get_type_hints(hint)
        return st.builds(hint, **{name: values_of(hints[name]) for name in hint.fields})
    return st.sampled_from(hint) if issubclass(hint, enum.Enum) else _SCALARS[hint]


def over_the_wire(primitive):
    return json.loads(json.dumps(primitive))


@pytest.mark.parametrize("kind", MESSAGES, ids=lambda kind: kind.__name__)
@settings(max_examples=5)
@given(st.data())
def test_a_message_is_encoded_and_decoded_as_the_library_would(kind, data):
    message = data.draw(values_of(kind))
    wire = over_the_wire(message.encode())
    assert wire == over_the_wire(message.obj_to_primitive())
    assert repr(kind.decode(wire)) == repr(Message.obj_from_primitive(wire)) == repr(message)


def test_a_new_field_is_left_out_for_an_old_release_unless_it_matters():
    wire = over_the_wire(Nudge(targets=["a"]).encode(OLDEST))
    assert (wire[VERSION], wire[DATA]) == ("1.0", {"targets": ["a"]})
    assert Nudge.decode(wire).rescan is False
    with pytest.raises(TooOld, match="Release 18 does not know 'rescan'"):
        Nudge(targets=[], rescan=True).encode(OLDEST)
    with pytest.raises(IncompatibleObjectVersion):
        Nudge.decode({**wire, VERSION: "1.10"})


@pytest.mark.parametrize("mistake", [{"key": None}, {"key": []}, {"cells": "12"}, {"info": ["a"]}])
def test_a_value_of_the_wrong_type_is_refused_by_name(mistake):
    ((name, value),) = mistake.items()
    with pytest.raises(ValueError, match=rf"HandleReport\.{name}"):
        HandleReport(**{"key": "0", "type": "PCI", "info": {}, **mistake})
    with pytest.raises(ValueError, match=rf"HandleReport\.{name}"):
        setattr(HandleReport(key="0", type="PCI", info={}), name, value)
