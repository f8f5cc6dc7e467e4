"""The arguments with which a command takes several devices, or a host."""

import argparse

from cyborg.client.library import lookup
from cyborg.client.library.rest import ClaimError, Rest


def add_arguments(parser: argparse.ArgumentParser, host_help: str) -> None:
    parser.add_argument("devices", metavar="<device>", nargs="*", help=lookup.DEVICE_HELP)
    parser.add_argument(
        "--host",
        metavar="<host>",
        dest="hosts",
        action="append",
        default=[],
        help=f"{host_help} (repeatable)",
    )


def check_given(options: argparse.Namespace, verb: str) -> None:
    if not (options.devices or options.hosts):
        raise ClaimError(f"Name the devices to {verb}, or give --host.")


def named(cyborg: Rest, options: argparse.Namespace) -> list[lookup.Device]:
    return distinct(lookup.several_devices(cyborg, options.devices))


def check_hosts(cyborg: Rest, options: argparse.Namespace) -> None:
    for host in options.hosts:
        lookup.hostname(cyborg, host)


def of_hosts(cyborg: Rest, options: argparse.Namespace, **filters: str) -> list[lookup.Device]:
    found = []
    for host in options.hosts:
        if not (devices := lookup.devices(cyborg, host=host, **filters)):
            # A misspelt host must not look like one with no such devices.
            lookup.hostname(cyborg, host)
        found += devices
    return distinct(found)


def distinct(devices: list[lookup.Device]) -> list[lookup.Device]:
    return list({one.uuid: one for one in devices}.values())


def read_again(cyborg: Rest, devices: list[lookup.Device]) -> list[lookup.Device]:
    uuids, hosts = {one.uuid for one in devices}, dict.fromkeys(one.host["name"] for one in devices)
    return distinct([one for host in hosts for one in lookup.devices(cyborg, host=host) if one.uuid in uuids])
