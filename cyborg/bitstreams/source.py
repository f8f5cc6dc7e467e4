"""What a store of images offers, and the rules that make one of its images a usable bitstream."""

import hashlib
import re
from collections.abc import Collection, Generator, Iterable, Mapping
from dataclasses import dataclass
from typing import Final, Protocol

from oslo_config import cfg

from cyborg.objects.bitstreams import Bitstream, fit_name
from cyborg.objects.errors import Invalid, NotFound, quoted
from cyborg.objects.names import as_uuid

MIB: Final = 2**20
FUNCTION_PROPERTY: Final = "accel:function_id"
SIGNATURE_PROPERTIES: Final = (
    "img_signature",
    "img_signature_certificate_uuid",
    "img_signature_hash_method",
    "img_signature_key_type",
)
_FIT_PROPERTIES = ("region_uuid", "accel:region_uuid", "board", "accel:board")
_HASHES = ("sha256", "sha384", "sha512", "sha3_256", "sha3_384", "sha3_512", "blake2b", "blake2s")
# They are a tenant's text, and travel with every operation on the image.
_MAX_PROPERTY_TEXT = 8192


class NoSource(NotFound):
    """There is neither a Glance nor a directory."""


@dataclass(frozen=True, slots=True)
class SourceImage:
    """An image as its source describes it, usable or not."""

    uuid: str
    name: str
    owner: str | None
    public: bool
    size: int
    hash_algorithm: str | None
    hash: str | None
    properties: Mapping[str, str]
    # Why the source itself cannot give it out, as the end of a sentence.
    problem: str | None


class Source(Protocol):
    """The images that one account can see. Every method raises Unavailable if the store is out of reach."""

    def entry(self, uuid: str) -> SourceImage:
        """NotFound alike for an image that does not exist and for one that the account may not see."""

    def entries(self, marker: str | None) -> Iterable[SourceImage]:
        """Those that are meant as bitstreams, in a stable order. Invalid if `marker` is not found."""

    def trusted(self, function_id: str, owners: Collection[str]) -> Iterable[SourceImage]:
        """The images of a function, under [bitstreams] trusted_owners."""

    def read(self, uuid: str) -> Generator[bytes, None, None]:
        """The content, in pieces that come as soon as there is any."""


def describes_a_bitstream(entry: SourceImage) -> bool:
    return any(name.startswith("accel:") or name in _FIT_PROPERTIES for name in entry.properties)


def image_uuid(text: str) -> str:
    if (uuid := as_uuid(text)) is None:
        raise Invalid(f"The bitstream id {quoted(text)} is not a UUID.")
    return uuid


def usable(conf: cfg.ConfigOpts, entry: SourceImage) -> Bitstream:
    """Invalid, with the reason, for an image that no card may be given."""
    if entry.problem:
        raise Invalid(f"The image {entry.uuid} cannot be used: {entry.problem}.")
    given = entry.properties
    names = (fit_name(text) for name in _FIT_PROPERTIES for text in given.get(name, "").split(","))
    bitstream = Bitstream(
        uuid=entry.uuid,
        name=entry.name,
        function_id=given.get(FUNCTION_PROPERTY, "").strip() or None,
        fits=sorted(set(names) - {""}),
        public=entry.public,
        size=entry.size,
        hash_algorithm=entry.hash_algorithm or "",
        hash=(entry.hash or "").lower(),
        properties={
            name: value
            for name, value in given.items()
            if name.startswith("accel:") or name in SIGNATURE_PROPERTIES
        },
    )
    check(conf, bitstream)
    return bitstream


def check(conf: cfg.ConfigOpts, bitstream: Bitstream) -> None:
    """The API and each agent apply their own options."""
    if flaw := _flaw(conf, bitstream):
        raise Invalid(f"The image {bitstream.uuid} cannot be used: {flaw}.")


def _flaw(conf: cfg.ConfigOpts, bitstream: Bitstream) -> str | None:
    algorithm, limit = bitstream.hash_algorithm, conf.bitstreams.max_size_mb
    if not (algorithm and bitstream.hash):
        return "it has no hash to check it by"
    if algorithm not in _HASHES:
        return f"its hash is a {quoted(algorithm)}, not one of {', '.join(_HASHES)}"
    if not re.fullmatch(f"[0-9a-f]{{{hashlib.new(algorithm).digest_size * 2}}}", bitstream.hash):
        return f"{quoted(bitstream.hash)} is not a {algorithm} hash"
    if bitstream.size <= 0:
        return "it is empty"
    if bitstream.size > limit * MIB:
        return f"it is too large, at {bitstream.size} bytes; [bitstreams] max_size_mb is {limit}"
    texts = (*bitstream.properties, *bitstream.properties.values(), *bitstream.fits)
    if sum(map(len, texts)) > _MAX_PROPERTY_TEXT:
        return f"its bitstream properties have more than {_MAX_PROPERTY_TEXT} characters in all"
    missing = [name for name in SIGNATURE_PROPERTIES if not bitstream.properties.get(name)]
    if missing and conf.bitstreams.require_signature:
        return f"it must be signed, and lacks {', '.join(missing)}"
    return None
