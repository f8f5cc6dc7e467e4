"""/bitstreams"""

from itertools import islice

from cyborg.api import views
from cyborg.api.framework.call import Call
from cyborg.api.framework.routing import Controller, expose
from cyborg.api.schemas.parameters import PAGING
from cyborg.api.schemas.resources import Bitstream
from cyborg.api.versions import Version


class BitstreamsController(Controller):
    @expose(
        "GET",
        "cyborg:bitstream:get_all",
        query=PAGING,
        since=Version.OWN_ADDITIONS,
        returns={"bitstreams": [Bitstream]},
    )
    def index(self, call: Call) -> object:
        """List the bitstreams that the caller may use.

        The list is empty in a cloud that has no source of them.
        """
        page = call.page()
        found = islice(call.backend.bitstreams.usable_by(call.identity, page.marker), page.limit)
        return call.collection("bitstreams", [views.bitstream(call, image) for image in found])
