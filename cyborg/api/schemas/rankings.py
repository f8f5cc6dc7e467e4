"""The body and the answer of /rankings, as WSME types."""

from typing import Final

from cyborg.api.schemas.containers import Object, Several
from cyborg.api.schemas.fields import TEXT, ComplexType, Field, Schema, View, text_field, uuid_field
from cyborg.api.schemas.overview import Refusal
from cyborg.api.schemas.profile_body import Groups
from cyborg.api.schemas.scalars import AnyText, Strict, Uuid
from cyborg.objects.rules.matching import MOST_CANDIDATES

_MOST_CONSUMERS = 1000
_MOST_GROUPS = 64
_MOST_PENDING = 256


class _Candidates(Strict):
    name = f"an object with at most {MOST_CANDIDATES} providers' UUIDs, each with an array of groups' indexes"

    def schema(self) -> Schema:
        index = {"type": "integer", "minimum": 0, "maximum": _MOST_GROUPS - 1}
        return {
            "type": "object",
            "maxProperties": MOST_CANDIDATES,
            "propertyNames": Uuid().schema(),
            "additionalProperties": {"type": "array", "items": index, "maxItems": _MOST_GROUPS},
        }

    def validate(self, value: object) -> dict[str, list[int]]:
        if not isinstance(value, dict) or len(value) > MOST_CANDIDATES:
            raise ValueError(value)
        for indexes in value.values():
            if not isinstance(indexes, list) or len(indexes) > _MOST_GROUPS:
                raise ValueError(value)
            if not all(type(one) is int and 0 <= one < _MOST_GROUPS for one in indexes):
                raise ValueError(value)
        return {Uuid().validate(uuid): indexes for uuid, indexes in value.items()}


class _Count(Strict):
    name = f"a whole number from 1 to {_MOST_CONSUMERS}"

    def schema(self) -> Schema:
        return {"type": "integer", "minimum": 1, "maximum": _MOST_CONSUMERS}

    def validate(self, value: object) -> int:
        if type(value) is not int or not 1 <= value <= _MOST_CONSUMERS:
            raise ValueError(value)
        return value


class _Flag(Strict):
    name = "true or false"

    def schema(self) -> Schema:
        return {"type": "boolean"}

    def validate(self, value: object) -> bool:
        if not isinstance(value, bool):
            raise ValueError(value)
        return value


class _Amounts(Strict):
    name = f"an object with at most {_MOST_GROUPS} classes, each with a whole number above 0"

    def schema(self) -> Schema:
        amount = {"type": "integer", "minimum": 1}
        return {"type": "object", "maxProperties": _MOST_GROUPS, "additionalProperties": amount}

    def validate(self, value: object) -> dict[str, int]:
        if not isinstance(value, dict) or len(value) > _MOST_GROUPS:
            raise ValueError(value)
        if not all(type(one) is int and one > 0 for one in value.values()):
            raise ValueError(value)
        return value


class PendingGroup(ComplexType):
    consumer_uuid = Field(Uuid(), "It no longer counts once this has requests.", null=True, default=None)
    provider_uuid = Field(Uuid(), "The provider that was chosen for it.", mandatory=True)
    resources = Field(_Amounts(), "The amount of each class.", mandatory=True)
    is_moving = Field(_Flag(), "The consumer's requests on other providers are its old ones.", default=False)


class _PendingGroups(Several):
    def frombasetype(self, value: object) -> list[PendingGroup]:
        if not isinstance(value, list) or len(value) > self._most:
            raise self.refusal("pending", value)
        return list(map(self._item.frombasetype, value))


class Question(ComplexType):
    device_profile_name = Field(AnyText(), "Its groups come first.", null=True, default=None)
    groups = Field(Groups(), "More groups, such as those of a server's ports.", null=True, default=None)
    candidates = Field(
        _Candidates(),
        "The providers that Placement offers, each with the indexes of the groups that it is offered for. "
        "Their traits are not checked again.",
        mandatory=True,
    )
    consumer_uuid = Field(
        Uuid(), "The choices are to be near the devices that this consumer has.", null=True, default=None
    )
    count = Field(_Count(), "How many consumers want the same.", default=1)
    isolate = Field(_Flag(), "No two groups may share a provider.", default=False)
    with_images = Field(_Flag(), "False for a caller that cannot see the consumer's images.", default=True)
    pending = Field(
        _PendingGroups(Object(PendingGroup, "A pending group", closed=True), "groups", _MOST_PENDING),
        "What the caller has placed for others, the oldest first. Choices leave room for those binds.",
        null=True,
        default=None,
    )


QUESTION: Final = Object(
    Question, closed=True, example={"groups": [{"resources:PGPU": "1"}], "candidates": {}}
)


class Choice(View):
    """One way to serve all the groups on one host."""

    providers = Field({TEXT: TEXT}, "The UUID of each group's provider, by the group's index.")
    cost = Field(float, "Lower is better. It compares only with the other costs of the same answer.")


class RankedHost(View):
    """A host that has candidates. Those with the best choices come first."""

    root_provider_uuid = uuid_field("Its root provider.")
    hostname = text_field("That provider's name.")
    choices = Field([Choice], "Up to eight ways to serve the first consumer, the best first.")
    following = Field(
        [Choice], "After the first of those: the best for each further consumer that fits here."
    )
    refusal = Field(Refusal, "Why it has no choice.", null=True)
    is_contested = Field(bool, "Its choices fit only if something in `pending` does not come.")
    is_cut_short = Field(bool, "`following` ends at the limit on plans, so more consumers may fit.")
