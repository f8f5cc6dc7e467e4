"""openstack accelerator bitstream list"""

import argparse

from cyborg.client.library import lookup
from cyborg.client.osc.command import Lines, PagedLister, Rows, given


class ListBitstreams(PagedLister):
    """List the FPGA images that you may use"""

    things = "bitstreams"

    def take_action(self, parsed_args: argparse.Namespace) -> Rows:
        columns = ("uuid", "name", "function_id", "fits", "public", "size")
        marker = parsed_args.marker and lookup.bitstream_uuid(self.cyborg, parsed_args.marker)
        found = self.listed(parsed_args.limit, given(marker=marker))
        shown = ({**one, "fits": Lines(one["fits"], one["fits"])} for one in found)
        return columns, [[one[name] for name in columns] for one in shown]
