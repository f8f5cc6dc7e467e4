"""/bitstreams"""

from itertools import islice

from cyborg.api.framework.routing import Call, Routes
from cyborg.api.schemas.parameters import PAGING
from cyborg.api.schemas.resources import Bitstream
from cyborg.api.versions import Version

routes = Routes()


@routes.add(
    "GET /bitstreams",
    "cyborg:bitstream:get_all",
    query=PAGING,
    since=Version.OWN_ADDITIONS,
    returns={"bitstreams": [Bitstream]},
)
def list_bitstreams(call: Call) -> object:
    """List the bitstreams that the caller may use.

    The list is empty in a cloud that has no source of them.
    """
    page = call.page()
    views = [
        Bitstream(
            uuid=one.uuid,
            name=one.name,
            function_id=one.function_id,
            fits=list(one.fits),
            public=one.public,
            size=one.size,
        )
        for one in islice(call.backend.bitstreams.usable_by(call, page.marker), page.limit)
    ]
    return call.collection("bitstreams", views)
