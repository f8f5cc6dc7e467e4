"""Public: claim accelerators without Nova. See doc/standalone.md."""

from cyborg.client.library.claims import Attachment, Claim, Claims
from cyborg.client.library.rest import ClaimError, NoCandidate, NoSuchClaim

__all__ = ["Attachment", "Claim", "ClaimError", "Claims", "NoCandidate", "NoSuchClaim"]
