"""The tree of controllers, and the documents that describe the API."""

from typing import Final

from cyborg.api import versions
from cyborg.api.controllers.attributes import AttributesController
from cyborg.api.controllers.bitstreams import BitstreamsController
from cyborg.api.controllers.capacity import CapacityController
from cyborg.api.controllers.deployables import DeployablesController
from cyborg.api.controllers.devices import DevicesController
from cyborg.api.controllers.hosts import HostsController
from cyborg.api.controllers.operations import OperationsController
from cyborg.api.controllers.profiles import ProfilesController
from cyborg.api.controllers.rankings import RankingsController
from cyborg.api.controllers.requests import (
    BindFailuresController,
    RequestChangesController,
    RequestsController,
)
from cyborg.api.controllers.services import ServicesController
from cyborg.api.controllers.usage import UsageController
from cyborg.api.framework.call import Call
from cyborg.api.framework.routing import Controller, expose, expose_public, routes_below
from cyborg.api.openapi import document
from cyborg.api.schemas.discovery import MajorVersion, Root
from cyborg.api.versions import Version


class V2Controller(Controller):
    device_profiles = ProfilesController()
    accelerator_requests = RequestsController()
    request_changes = RequestChangesController()
    bind_failures = BindFailuresController()
    devices = DevicesController()
    deployables = DeployablesController()
    attributes = AttributesController()
    operations = OperationsController()
    bitstreams = BitstreamsController()
    services = ServicesController()
    hosts = HostsController()
    capacity = CapacityController()
    rankings = RankingsController()
    usage = UsageController()

    @expose_public(MajorVersion)
    def index(self, url: str, maximum: Version) -> MajorVersion:
        return _major_version("v2.0", f"{url}/v2/", maximum)

    @expose("GET", "cyborg:openapi:get", returns=dict)
    def openapi(self, call: Call) -> object:
        """Show this document, for the microversion that the call asks for."""
        return document.build(ROUTES, call.version, call.url)


class RootController(Controller):
    v2 = V2Controller()

    @expose_public(Root)
    def index(self, url: str, maximum: Version) -> Root:
        version = _major_version("v2", f"{url}/v2", maximum)
        return Root.at(
            Version.BASE,
            name="OpenStack Cyborg API",
            description="Manages a cloud's accelerators.",
            versions=[version],
            default_version=version,
        )


def _major_version(name: str, href: str, maximum: Version) -> MajorVersion:
    return MajorVersion.at(
        Version.BASE,
        id=name,
        status="CURRENT",
        min_version=str(versions.MINIMUM),
        max_version=str(maximum),
        links=[{"rel": "self", "href": href}],
    )


ROUTES: Final = tuple(routes_below(RootController.v2))
