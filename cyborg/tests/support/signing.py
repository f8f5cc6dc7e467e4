"""A signer of images, with the properties that Glance uses."""

import base64
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa

from cyborg.tests.support.clients import new_uuid


class Signer:
    """Its certificate goes into `directory`."""

    def __init__(self, directory, key_type="ECC_SECP384R1", days_left=30):
        self._key_type = key_type
        is_rsa = key_type == "RSA-PSS"
        self._key = (
            rsa.generate_private_key(65537, 2048) if is_rsa else ec.generate_private_key(ec.SECP384R1())
        )
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "signer")])
        end = datetime.now(UTC) + timedelta(days=days_left)
        builder = x509.CertificateBuilder(
            name, name, self._key.public_key(), 1, end - timedelta(days=60), end
        )
        self.certificate = directory / f"{new_uuid()}.pem"
        self.certificate.write_bytes(
            builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
        )

    def properties(self, content, salt=padding.PSS.MAX_LENGTH):
        method = hashes.SHA256()
        if self._key_type == "RSA-PSS":
            signature = self._key.sign(content, padding.PSS(padding.MGF1(method), salt), method)
        else:
            signature = self._key.sign(content, ec.ECDSA(method))
        return {
            "img_signature": base64.b64encode(signature).decode(),
            "img_signature_certificate_uuid": self.certificate.stem,
            "img_signature_hash_method": "SHA-256",
            "img_signature_key_type": self._key_type,
        }
