"""What the API's handlers work with."""

from contextvars import ContextVar
from dataclasses import dataclass

from oslo_config import cfg

from cyborg.api.policy import Policy
from cyborg.api.services.bitstreams import Catalogue
from cyborg.db.queries import Queries
from cyborg.rpc.client import ConductorClient


@dataclass(frozen=True, slots=True)
class Backend:
    conf: cfg.ConfigOpts
    queries: Queries
    conductor: ConductorClient
    policy: Policy
    bitstreams: Catalogue


# Set while a paste file loads, since paste hands its factories nothing but strings.
BEING_LOADED: ContextVar[Backend] = ContextVar("backend")
