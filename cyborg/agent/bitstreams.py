"""Fetching and verifying images, into a bounded cache."""

from oslo_config import cfg

from cyborg.drivers.base import Work
from cyborg.drivers.images import Image
from cyborg.host.errors import Unfit
from cyborg.objects.bitstreams import Bitstream


class BitstreamCache:
    """Its methods may be called from several threads, and raise Unfit with a reason for people."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf

    def describe(self, uuid: str) -> Bitstream:
        """An image that the operator named, as the agent's own account sees it."""
        raise Unfit(f"This host has no source for the image {uuid}.")

    def fetch(self, bitstream: Bitstream, work: Work, pin: str) -> Image:
        """Stages download and verify, from 0 to 20%. It stays, across restarts, until `pin` is released."""
        raise Unfit(f"This host has no source for the image {bitstream.uuid}.")

    def release(self, pin: str) -> None:
        """Images that are not public go at once when nothing pins them; the others when room is needed."""
