from typing import Any, ClassVar

from django import forms
from django.utils.translation import gettext_lazy as _

from cyborg_dashboard import api
from cyborg_dashboard.api import Json
from cyborg_dashboard.pages import Form


class _Drain(Form):
    reason = forms.CharField(label=_("Reason"), required=False)

    def clean_reason(self) -> str | None:
        return self.cleaned_data["reason"] or None


class DrainHost(_Drain):
    def act(self, values: Json) -> str:
        api.call(self.request, "POST", f"hosts/{self.subject['uuid']}/drain", values)
        return str(_("%s is drained.") % self.subject["name"])


class UndrainHost(Form):
    def act(self, values: Json) -> str:
        api.call(self.request, "POST", f"hosts/{self.subject['uuid']}/undrain")
        return str(_("The drain of %s has ended.") % self.subject["name"])


class RetireHost(Form):
    def act(self, values: Json) -> str:
        return " ".join(api.call(self.request, "POST", f"hosts/{self.subject['uuid']}/retire")["messages"])


class DrainDevice(_Drain):
    def act(self, values: Json) -> str:
        device = self.subject["device"]
        api.call(self.request, "POST", f"devices/{device['uuid']}/disable", values)
        return str(_("%s is drained.") % device["name"])


class UndrainDevice(Form):
    def act(self, values: Json) -> str:
        device = self.subject["device"]
        api.call(self.request, "POST", f"devices/{device['uuid']}/enable")
        return str(_("The drain of %s has ended.") % device["name"])


class RetireDevice(Form):
    def act(self, values: Json) -> str:
        route = f"devices/{self.subject['device']['uuid']}/retire"
        return " ".join(api.call(self.request, "POST", route)["messages"])


class _Operation(Form):
    action: ClassVar[str]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        holders = (one for part in self.subject["deployables"] for one in part["unknown_holders"])
        self.unknown_holders = sorted({one["instance_uuid"] or one["request_uuid"] for one in holders})
        for uuid in self.unknown_holders:
            label = _("Destroy the data of %s, which the host records as a holder") % uuid
            self.fields[f"discard_{uuid}"] = forms.BooleanField(label=label, required=False)

    def target(self, values: Json) -> Json:
        return {"device_uuid": self.subject["device"]["uuid"]}

    def act(self, values: Json) -> str:
        body = {"action": self.action, **self.target(values)}
        if discarded := [uuid for uuid in self.unknown_holders if values[f"discard_{uuid}"]]:
            body["discard_holders"] = discarded
        api.call(self.request, "POST", "operations", body)
        return str(_("The operation on %s is queued.") % self.subject["device"]["name"])


class Reset(_Operation):
    action = "reset"


class Clean(_Operation):
    action = "clean"


class Program(_Operation):
    action = "program"
    deployable_uuid = forms.ChoiceField(label=_("Region"))
    image_uuid = forms.ChoiceField(label=_("Bitstream"))

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        regions, images = self.subject["deployables"], self.subject["bitstreams"]
        self.fields["deployable_uuid"].choices = [(one["uuid"], one["name"]) for one in regions]
        if len(regions) == 1:
            self.fields["deployable_uuid"].initial = regions[0]["uuid"]
            self.fields["deployable_uuid"].widget = forms.HiddenInput()
        prompt = _("Select a bitstream") if images else _("There are no bitstreams")
        self.fields["image_uuid"].choices = [("", prompt), *((one["uuid"], one["name"]) for one in images)]

    def target(self, values: Json) -> Json:
        return {name: values[name] for name in ("deployable_uuid", "image_uuid")}


class CancelOperation(Form):
    def act(self, values: Json) -> str:
        api.call(self.request, "POST", f"operations/{self.subject['uuid']}/cancel")
        return str(_("The operation on %s is cancelled.") % self.subject["device_name"])
