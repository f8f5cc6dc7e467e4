"""openstack accelerator service list, and bitstream list"""

import argparse
from typing import Any

from cyborg.client import _lookup
from cyborg.client._command import Lines, PagedLister, Rows, given


class ListServices(PagedLister):
    """List Cyborg's conductors and agents"""

    things = "services"

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("--host", metavar="<host>", help="Only those of this host")
        parser.add_argument("--binary", choices=("cyborg-agent", "cyborg-conductor"), help="Only these")
        parser.add_argument("--state", choices=("up", "down"), help="Only those in this state")
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> Rows:
        columns = ("uuid", "binary", "host", "state", "version", "last_heartbeat")
        query = given(
            host=parsed_args.host,
            binary=parsed_args.binary,
            state=parsed_args.state,
            marker=parsed_args.marker,
        )
        return columns, [[one[name] for name in columns] for one in self.listed(parsed_args.limit, query)]


class ListBitstreams(PagedLister):
    """List the FPGA images that you may use"""

    things = "bitstreams"

    def take_action(self, parsed_args: argparse.Namespace) -> Rows:
        columns = ("uuid", "name", "function_id", "fits", "public", "size")
        marker = parsed_args.marker and _lookup.bitstream_uuid(self.cyborg, parsed_args.marker)
        found = self.listed(parsed_args.limit, given(marker=marker))
        shown = ({**one, "fits": Lines(one["fits"], one["fits"])} for one in found)
        return columns, [[one[name] for name in columns] for one in shown]
