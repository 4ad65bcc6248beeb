"""Keys and self-signed certificates. A daemon is known by its certificate's SHA-256."""

import base64
import hashlib
import ipaddress
import re
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from brokerd_protocol.text import unicode_encoding

_LIFETIME = timedelta(days=3650)
_CLOCK_SKEW = timedelta(days=2)
_MAX_CERTIFICATE = 8 * 1024
_PEM = re.compile(r"-----BEGIN CERTIFICATE-----(.*?)-----END CERTIFICATE-----", re.DOTALL | re.I)


class CertificateInfo(NamedTuple):
    fingerprint: bytes
    certificate: bytes  # DER
    expires_at: int
    instance: bytes


def fingerprint(certificate: bytes) -> bytes:
    return hashlib.sha256(certificate).digest()


def generate(
    instance: bytes | None = None, hosts: Sequence[str] = ()
) -> tuple[CertificateInfo, bytes]:
    """A certificate and its private key, for a new daemon or to rotate those of `instance`."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    draft = _draft(instance or secrets.token_bytes(16), secrets.token_bytes(16), key)
    draft = draft.not_valid_before(now - _CLOCK_SKEW).not_valid_after(now + _LIFETIME)
    if hosts:
        names = x509.SubjectAlternativeName(map(_host_name, hosts))
        draft = draft.add_extension(names, critical=False)
    return _result(draft.sign(key, hashes.SHA256()), key)


def from_seed(seed: bytes) -> tuple[CertificateInfo, bytes]:
    """An invitation's certificate. Ed25519 signs deterministically, so both sides get the same."""
    key = ed25519.Ed25519PrivateKey.from_private_bytes(seed)
    mark = hashlib.sha256(key.public_key().public_bytes_raw()).digest()
    draft = _draft(mark[:16], mark[16:], key).not_valid_before(datetime(2000, 1, 1, tzinfo=UTC))
    return _result(draft.not_valid_after(datetime(9999, 1, 1, tzinfo=UTC)).sign(key, None), key)


def describe(certificate: bytes) -> CertificateInfo:
    """Raises ValueError, with the reason, unless the DER is a certificate that can be pinned."""
    if len(certificate) > _MAX_CERTIFICATE:
        raise ValueError("it is too large to be a brokerd certificate")
    try:
        parsed = x509.load_der_x509_certificate(certificate)
        parsed.verify_directly_issued_by(parsed)
        is_authority = parsed.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
        (name,) = parsed.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
        instance = bytes.fromhex(str(name.value).removeprefix("brokerd-"))
        expires_at = int(parsed.not_valid_after_utc.timestamp()) * 1000
    except Exception:  # the library has a class for each fault
        raise ValueError("it is not a brokerd certificate") from None
    if is_authority or len(instance) != 16:
        raise ValueError("it is not a brokerd certificate")
    return CertificateInfo(fingerprint(certificate), certificate, expires_at, instance)


def read_file(content: bytes) -> CertificateInfo:
    """One certificate, as PEM in any of the ways that text is saved, or as DER."""
    blocks = _PEM.findall(content.decode(unicode_encoding(content), "replace"))
    if len(blocks) > 1:
        raise ValueError(f"it holds {len(blocks)} certificates")
    try:
        return describe(base64.b64decode(blocks[0]) if blocks else content)
    except ValueError:
        raise ValueError("it is not a brokerd certificate") from None


def expiry(certificate: bytes) -> int:
    return int(x509.load_der_x509_certificate(certificate).not_valid_after_utc.timestamp()) * 1000


def hosts_of(certificate: bytes) -> list[str]:
    """The host names and addresses that it is good for."""
    extensions = x509.load_der_x509_certificate(certificate).extensions
    names = (one.value for one in extensions if isinstance(one.value, x509.SubjectAlternativeName))
    return [str(name.value) for name in next(names, ())]


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def as_pem(certificate: bytes) -> str:
    parsed = x509.load_der_x509_certificate(certificate)
    return parsed.public_bytes(serialization.Encoding.PEM).decode()


_Key = ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey


def _draft(instance: bytes, serial: bytes, key: _Key) -> x509.CertificateBuilder:
    # OpenSSL finds a pinned certificate by its subject, so each has its own.
    name = x509.Name(
        [
            x509.NameAttribute(NameOID.COMMON_NAME, f"brokerd-{instance.hex()}"),
            x509.NameAttribute(NameOID.SERIAL_NUMBER, serial.hex()),
        ]
    )
    uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    return (
        x509.CertificateBuilder(name, name, key.public_key(), int.from_bytes(serial) or 1)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
    )


def _result(certificate: x509.Certificate, key: _Key) -> tuple[CertificateInfo, bytes]:
    secret = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return describe(certificate.public_bytes(serialization.Encoding.DER)), secret
