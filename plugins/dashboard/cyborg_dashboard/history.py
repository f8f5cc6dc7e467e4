"""Tables of what is happening and has happened, which several pages show."""

from typing import Any

from django.http import HttpRequest
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _

from cyborg_dashboard import access, amounts, api, states
from cyborg_dashboard.api import Json
from cyborg_dashboard.listing import Column, DialogLink, NamedColumn, Table
from cyborg_dashboard.names import Names
from cyborg_dashboard.templatetags.cyborg import moment

# In the order of an operation's life, so that one which moves on between two calls is not missed.
_UNFINISHED = ("queued", "running")


def device_url(uuid: str) -> str:
    return str(reverse("horizon:admin:accelerator_hosts:device", args=[uuid]))


def _holder(record: Json, names: Names) -> Any:
    return names.consumer(
        record["consumer_uuid"], standalone=record["standalone"], claim_name=record["consumer_name"]
    )


def _failed_consumer(failure: Json, names: Names) -> Any:
    return names.consumer(failure["instance_uuid"], standalone=None)


def _progress(operation: Json) -> Any:
    return render_to_string("cyborg/cells/progress.html", {"row": operation})


def _project(row: Json, names: Names) -> str:
    return names.project(row["project_id"])


def _what(record: Json) -> Any:
    name = record["resource_class"]
    if not record["amount"]:
        return _("Comes with its card")
    return format_html("{}: {}", amounts.class_name(name), amounts.amount(record["amount"], name))


class CancelOperation(DialogLink):
    name = "cancel_operation"
    verbose_name = _("Cancel Operation")
    policy_rules = access.rules("operation:cancel")

    def allowed(self, request: HttpRequest, operation: Json) -> bool:
        return bool(operation["state"] == "queued")


class DeviceOperations(Table):
    empty_message = _("Nothing has been done to this device yet.")
    action = Column(lambda one: one["action"].capitalize(), _("Action"))
    state = Column("state", _("State"), filters=[states.badge])
    progress = Column(_progress, _("Progress"))
    created_at = Column("created_at", _("Asked At"), filters=[moment])
    finished_at = Column("finished_at", _("Finished At"), filters=[moment])

    class Meta:
        name = "operations"
        row_actions = (CancelOperation,)

    @property
    def is_busy(self) -> bool:
        return any(one["state"] in _UNFINISHED for one in self.data)


class Operations(DeviceOperations):
    empty_message = _("Nothing is under way.")
    device = Column("device_name", _("Device"), link=lambda one: device_url(one["device_uuid"]))

    class Meta(DeviceOperations.Meta):
        columns = ("device", "action", "state", "progress", "created_at")


def under_way(request: HttpRequest, most: int, **query: object) -> Operations:
    """Up to that many of each state."""
    rows = (
        one
        for state in _UNFINISHED
        for one in api.items(request, "operations", state=state, limit=most, **query)
    )
    # One may change its state between the calls.
    return Operations(request, list({one["uuid"]: one for one in rows}.values()))


class ServerFailures(Table):
    empty_message = _("No bind has failed.")
    created_at = Column("created_at", _("Failed At"), filters=[moment])
    reason = Column("reason", _("Reason"), classes=["cy-text"])

    class Meta:
        name = "failures"


class ProjectFailures(ServerFailures):
    consumer = NamedColumn(_failed_consumer, _("Server or Claim"))

    class Meta(ServerFailures.Meta):
        columns = ("created_at", "consumer", "reason")


class Failures(ProjectFailures):
    project = NamedColumn(_project, _("Project"))
    hostname = Column("hostname", _("Host"), classes=["nowrap-col"])

    class Meta(ServerFailures.Meta):
        columns = ("created_at", "consumer", "project", "hostname", "reason")


class ServerHolds(Table):
    empty_message = _("This instance has no accelerators.")
    model = Column("model", _("Model"))
    what = Column(_what, _("Amount"))
    profile = Column("device_profile_name", _("Device Profile"))
    started_at = Column("started_at", _("Since"), filters=[moment])

    class Meta:
        name = "holds"


class AdminServerHolds(ServerHolds):
    device = Column(
        lambda one: f"{one['hostname']}:{one['address']}",
        _("Device"),
        link=lambda one: device_url(one["device_uuid"]),
    )

    class Meta(ServerHolds.Meta):
        columns = ("device", "model", "what", "profile", "started_at")


class ProjectHolds(ServerHolds):
    empty_message = _("This project holds no accelerators. An instance gets them through its flavor.")
    holder = NamedColumn(_holder, _("Server or Claim"))

    class Meta(ServerHolds.Meta):
        columns = ("holder", "model", "what", "profile", "started_at")


class DeviceHolds(ProjectHolds):
    empty_message = _("Nobody is known to have held this device.")
    project = NamedColumn(_project, _("Project"))
    ended_at = Column("ended_at", _("Until"), filters=[moment], empty_value=states.look("held").word)

    class Meta(ServerHolds.Meta):
        columns = ("holder", "project", "what", "profile", "started_at", "ended_at")
