"""The bodies and the objects of the routes below /capacity, as WSME types."""

from typing import Final

from cyborg.api.schemas.containers import Object
from cyborg.api.schemas.fields import TEXT, ComplexType, Field, View, choice_field, text_field, uuid_field
from cyborg.api.schemas.profile_body import OwnGroups
from cyborg.objects.rules.availability import Reason
from cyborg.objects.rules.capacity import NO_SUCH_CLASS, UNUSABLE


class Total(View):
    """What the devices of one model have of one class: in units, or in gigabytes of a sized class."""

    resource_class = text_field("The class.")
    model = text_field("The model's name if that is known, and else its ids.")
    owner = choice_field(("cyborg", "nova"), "Who sells them. No device profile can have Nova's.")
    total = Field(int, "The sum of the other figures.")
    held = Field(int, "What consumers hold, even on a device that is off offer.")
    free = Field(int, "What can be had now. Not all free memory can be cut into slices.")
    unavailable = Field({TEXT: int}, "The rest, by the first reason that applies.")


class OfferedClass(View):
    """What a profile can ask of one class in this fleet, whether or not any of it is free."""

    resource_class = text_field("The class.")
    traits = Field([TEXT], "Those that any of its providers has. Only an admin sees those of images.")
    sizes = Field([int], "The gigabytes of the slices that its GPUs can make. Empty for other classes.")
    providers = Field(int, "How many providers have it.")


class Obstacle(View):
    """The cause that matters most."""

    group = Field(int, "The first group that nothing can serve. Null if each fits somewhere.", null=True)
    reason = choice_field(
        [*Reason, NO_SUCH_CLASS, UNUSABLE], "That of most of the providers that came nearest."
    )
    detail = text_field("The same in words, which may change.")


class Fit(View):
    """How many more consumers of these groups would fit, if nothing else were bound."""

    count = Field(int, "How many.")
    hosts = Field(int, "On how many hosts at least one fits.")
    is_cut_short = Field(bool, "The call reached its limit on work, so more may fit. Another gets further.")
    obstacle = Field(Obstacle, "Why none fits.", null=True)


class ProfileFit(Fit):
    """How many more consumers of a profile would fit, if nothing else were bound."""

    uuid = uuid_field("The profile.")
    name = text_field("Its name.")


class UnsavedFit(Fit):
    """How many consumers of some groups would fit, if nothing else were bound."""

    example_hosts = Field([TEXT], "The root providers' names of up to eight unlike hosts on which one fits.")


class Unsaved(ComplexType):
    groups = Field(OwnGroups(), "As those of a new profile.", mandatory=True)


UNSAVED: Final = Object(Unsaved, closed=True, example={"groups": [{"resources:PGPU": "1"}]})
