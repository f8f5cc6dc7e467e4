"""Internal: the handlers, one module for each resource."""

from cyborg.api.controllers import (
    attributes,
    bitstreams,
    deployables,
    devices,
    openapi,
    operations,
    overview,
    profiles,
    requests,
    services,
)

ROUTES = tuple(
    route
    for module in (
        profiles,
        requests,
        devices,
        deployables,
        attributes,
        operations,
        bitstreams,
        services,
        overview,
        openapi,
    )
    for route in module.routes
)
