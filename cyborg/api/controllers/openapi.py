"""/openapi"""

from cyborg.api.framework.routing import Call, Routes

routes = Routes()


@routes.add("GET /openapi", "cyborg:openapi:get", returns=dict)
def show(call: Call) -> object:
    """Show this document, for the microversion that the call asks for."""
    # It is made from the table that holds this route, and most processes never need it.
    from cyborg.api.openapi import document

    return document.build(call.version, call.url)
