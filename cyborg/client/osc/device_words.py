"""A device in words. An API of release 19 has no model names, and does not say what needs attention."""

import argparse
from collections.abc import Collection, Mapping
from typing import Any, Final

from cyborg.objects.rules.availability import Concern
from cyborg.objects.states import DeviceState, DeviceStatus

ATTENTION_CHOICES: Final = ("any", *map(str, Concern))
ATTENTION_HELP: Final = "Only devices that need attention, for this reason or for any"
_OF_HOST = (Concern.DRAINED, Concern.SILENT)


def add_attention_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--attention", nargs="?", const="any", choices=ATTENTION_CHOICES, help=ATTENTION_HELP)


def with_reason(verdict: str, reason: str | None) -> str:
    return f"{verdict}: {reason}" if reason else verdict


def model(device: Mapping[str, Any]) -> str:
    return str(device.get("model_name") or f"{device['vendor']}:{device['model']}")


def concerns(device: Mapping[str, Any], *, terse: Collection[str] = ()) -> list[str]:
    """Those that are `terse` have no detail."""
    if "attention" not in device:
        health, is_disabled = device["health"], device["status"] != DeviceStatus.ENABLED
        return [
            *([with_reason(Concern.DISABLED, device["disabled_reason"])] if is_disabled else []),
            *([with_reason(health["status"], health["reason"])] if health["reason"] else []),
        ]
    return [
        with_reason(one["reason"].replace("_", " "), None if one["reason"] in terse else one["detail"])
        for one in device["attention"]
    ]


def summary(device: Mapping[str, Any]) -> str:
    """One verdict, so that no device is called available beside the reasons why it is not."""
    state, troubles = device["device_state"], concerns(device, terse=_OF_HOST)
    is_implied = troubles and state in (DeviceState.AVAILABLE, DeviceState.ERROR)
    return "; ".join(troubles if is_implied else [state, *troubles])
