"""openstack accelerator bind failure list"""

import argparse
from collections.abc import Iterable, Sequence
from typing import Any

from osc_lib.command import command

from cyborg.client._rest import Rest

_COLUMNS = ("created_at", "instance_uuid", "reason")


class ListBindFailures(command.Lister):
    """List why servers and claims did not get their accelerators"""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("--instance", metavar="<uuid>", help="Only those of this server or claim")
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Sequence[str], Iterable[Sequence[str]]]:
        cyborg = Rest(self.app.client_manager.sdk_connection, "accelerator", "2.6")
        query = {"instance": parsed_args.instance} if parsed_args.instance else {}
        failures = cyborg.call("GET", "/bind_failures", **query)["bind_failures"]
        return _COLUMNS, [[one[column] for column in _COLUMNS] for one in failures]
