"""Glance's image signatures, checked against certificates that the operator keeps in a directory."""

import base64
import hashlib
import logging
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa, utils
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes

from cyborg.bitstreams.source import SIGNATURE_PROPERTIES
from cyborg.objects.bitstreams import Bitstream
from cyborg.objects.errors import Invalid, quoted
from cyborg.objects.names import as_uuid

LOG = logging.getLogger(__name__)
_METHODS: dict[str, hashes.HashAlgorithm] = {
    "SHA-224": hashes.SHA224(),
    "SHA-256": hashes.SHA256(),
    "SHA-384": hashes.SHA384(),
    "SHA-512": hashes.SHA512(),
}
# That of a 512-bit key, the smallest that OpenSSL makes.
_SHORTEST_RSA_SIGNATURE = 64


class _Bad(ValueError):
    """Trusting another signer would not make such a signature good."""


def verify(bitstream: Bitstream, content: Path, certificates: Path) -> None:
    """Raise Invalid unless the signature is good. The bitstream must have all of its properties."""
    try:
        _verify(bitstream.properties, content, certificates)
    except InvalidSignature:
        raise _mismatch(bitstream) from None
    except ValueError as error:
        raise Invalid(f"The signature of the image {bitstream.uuid} cannot be checked: {error}.") from None


def refuse_if_bad(bitstream: Bitstream, content: Path, certificates: Path) -> None:
    """For a host that requires no signature. There, one that cannot be checked counts as none."""
    if all(map(bitstream.properties.get, SIGNATURE_PROPERTIES)):
        try:
            _verify(bitstream.properties, content, certificates)
        except InvalidSignature:
            raise _mismatch(bitstream) from None
        except _Bad as error:
            raise Invalid(f"The signature of the image {bitstream.uuid} is bad: {error}.") from None
        except ValueError as error:
            LOG.info("The signature of the image %s is not checked: %s.", bitstream.uuid, error)


def _mismatch(bitstream: Bitstream) -> Invalid:
    return Invalid(f"The signature of the image {bitstream.uuid} does not match its content.")


def _verify(properties: Mapping[str, str], content: Path, certificates: Path) -> None:
    key_type, method_name = properties["img_signature_key_type"], properties["img_signature_hash_method"]
    if (method := _METHODS.get(method_name)) is None:
        raise ValueError(f"the hash method {quoted(method_name)} is not one of {', '.join(_METHODS)}")
    signature = _decoded(properties["img_signature"], key_type)
    certificate, key = _trusted(certificates, properties["img_signature_certificate_uuid"])
    with content.open("rb") as file:
        digest = hashlib.file_digest(file, method.name).digest()
    if isinstance(key, rsa.RSAPublicKey) and key_type == "RSA-PSS":
        # Versions of OpenSSL differ in how much salt they use.
        scheme = padding.PSS(padding.MGF1(method), padding.PSS.AUTO)
        key.verify(signature, digest, scheme, utils.Prehashed(method))
    elif isinstance(key, ec.EllipticCurvePublicKey) and key_type == f"ECC_{key.curve.name.upper()}":
        key.verify(signature, digest, ec.ECDSA(utils.Prehashed(method)))
    else:
        raise (_Bad if isinstance(key, rsa.RSAPublicKey | ec.EllipticCurvePublicKey) else ValueError)(
            f"the key type {quoted(key_type)} is not its certificate's, or is neither RSA-PSS nor ECC_<curve>"
        )
    # Last, since a signature that does not match is bad at any date.
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    if not start <= datetime.now(UTC) <= end:
        raise ValueError(f"its certificate is valid only from {start:%Y-%m-%d} to {end:%Y-%m-%d}")


def _decoded(text: str, key_type: str) -> bytes:
    try:
        signature = base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise _Bad("img_signature is not base64") from None
    if key_type == "RSA-PSS" and len(signature) < _SHORTEST_RSA_SIGNATURE:
        raise _Bad("img_signature is too short for RSA-PSS")
    return signature


def _trusted(certificates: Path, name: str) -> tuple[x509.Certificate, CertificatePublicKeyTypes]:
    if (uuid := as_uuid(name)) is None:
        raise ValueError(f"the certificate id {quoted(name)} is not a UUID")
    where = f"{uuid}.pem in [bitstreams] certificate_directory"
    try:
        certificate = x509.load_pem_x509_certificate((certificates / f"{uuid}.pem").read_bytes())
        key = certificate.public_key()
    except FileNotFoundError:
        raise ValueError(f"its signer is not trusted, since there is no {where}") from None
    except OSError as error:
        raise ValueError(f"{where} cannot be read: {error.strerror}") from None
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        raise ValueError(f"{where} is not a PEM certificate") from None
    return certificate, key
