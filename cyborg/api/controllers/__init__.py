"""Internal: the handlers, one module for each resource."""

from cyborg.api.controllers import attributes, deployables, devices, operations, profiles, requests, services

ROUTES = tuple(
    route
    for module in (profiles, requests, devices, deployables, attributes, operations, services)
    for route in module.routes
)
