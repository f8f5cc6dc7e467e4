"""/bitstreams"""

from itertools import islice

from wsme import types as wtypes

from cyborg.api.parameters import PAGING
from cyborg.api.routing import Call, Routes
from cyborg.api.versions import Version

routes = Routes()


class BitstreamView(wtypes.Base):
    uuid = wtypes.text
    name = wtypes.text
    function_id = wtypes.text
    fits = wtypes.wsattr([wtypes.text])
    public = wtypes.wsattr(bool)
    size = wtypes.wsattr(int)


@routes.add("GET /bitstreams", "cyborg:bitstream:get_all", query=PAGING, since=Version.OWN_ADDITIONS)
def list_bitstreams(call: Call) -> object:
    """Empty in a cloud that has no source of them; 503 if the source is out of reach."""
    page = call.page()
    views = [
        BitstreamView(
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
