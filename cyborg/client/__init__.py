"""Public: claim accelerators without Nova, and change a server's. See doc/user/standalone.md."""

from cyborg.client.library.claims import Claims
from cyborg.client.library.records import Attachment, Claim
from cyborg.client.library.rest import ClaimError, NoCandidate, NoSuchClaim, OverLimit
from cyborg.client.library.servers import Server, Servers

__all__ = [
    "Attachment",
    "Claim",
    "ClaimError",
    "Claims",
    "NoCandidate",
    "NoSuchClaim",
    "OverLimit",
    "Server",
    "Servers",
]
