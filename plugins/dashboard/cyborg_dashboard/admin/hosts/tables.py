from collections import Counter
from typing import Any

from django.http import HttpRequest
from django.template.loader import render_to_string
from django.utils.html import format_html_join
from django.utils.translation import gettext_lazy as _

from cyborg_dashboard import access, states
from cyborg_dashboard.admin.hosts.lookup import host_url
from cyborg_dashboard.api import Json
from cyborg_dashboard.listing import Column, DialogLink, Table
from cyborg_dashboard.templatetags.cyborg import model_of


class DrainHost(DialogLink):
    name = "drain_host"
    verbose_name = _("Drain Host")
    policy_rules = access.rules("host:drain")

    def allowed(self, request: HttpRequest, host: Json) -> bool:
        return not host["drain"]


class UndrainHost(DialogLink):
    name = "undrain_host"
    verbose_name = _("Undrain Host")
    policy_rules = access.rules("host:undrain")

    def allowed(self, request: HttpRequest, host: Json) -> bool:
        return bool(host["drain"])


class RetireHost(DialogLink):
    name = "retire_host"
    verbose_name = _("Retire Host")
    policy_rules = access.rules("host:retire")
    action_type = "danger"


def _host_states(host: Json) -> Any:
    return render_to_string("cyborg/cells/host_state.html", {"host": host, "states": states.of_host(host)})


def _models(host: Json) -> Any:
    counts = Counter(model_of(node["device"]) for node in host["devices"])
    return render_to_string("cyborg/cells/models.html", {"counts": counts.most_common()})


def _device_states(host: Json) -> Any:
    counts = Counter(state for node in host["devices"] for state in states.of_device(node["device"]))
    badges = ((states.badge(one, f"{states.look(one).word}: {counts[one]}"),) for one in sorted(counts))
    return format_html_join(" ", "{}", badges) or None


class Hosts(Table):
    host = Column("name", _("Host"), link=host_url, classes=["nowrap-col"])
    state = Column(_host_states, _("Agent"))
    models = Column(_models, _("Devices"))
    device_states = Column(_device_states, _("Their States"))

    class Meta:
        name = "hosts"
        row_actions = (DrainHost, UndrainHost, RetireHost)


def _is_drained(device: Json) -> bool:
    return any(one["reason"] == "disabled" for one in device["attention"])


class DrainDevice(DialogLink):
    name = "drain_device"
    verbose_name = _("Drain Device")
    policy_rules = access.rules("device:disable")

    def allowed(self, request: HttpRequest, device: Json) -> bool:
        return not _is_drained(device)


class UndrainDevice(DialogLink):
    name = "undrain_device"
    verbose_name = _("Undrain Device")
    policy_rules = access.rules("device:enable")

    def allowed(self, request: HttpRequest, device: Json) -> bool:
        return _is_drained(device)


class _StartOperation(DialogLink):
    policy_rules = access.rules("operation:create")
    action_type = "danger"

    def allowed(self, request: HttpRequest, device: Json) -> bool:
        return self.name in device["capabilities"]


class Reset(_StartOperation):
    name = "reset"
    verbose_name = _("Reset Device")


class Clean(_StartOperation):
    name = "clean"
    verbose_name = _("Clean Device")


class Program(_StartOperation):
    name = "program"
    verbose_name = _("Program Device")


class RetireDevice(DialogLink):
    name = "retire_device"
    verbose_name = _("Retire Device")
    policy_rules = access.rules("device:retire")
    action_type = "danger"


class DeviceActions(Table):
    """Horizon takes the menu of a detail page from a table."""

    class Meta:
        name = "devices"
        row_actions = (DrainDevice, UndrainDevice, Reset, Clean, Program, RetireDevice)
