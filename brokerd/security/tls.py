"""TLS contexts. Between daemons, trust is by pinned certificate alone."""

import os
import re
import ssl
import tempfile
from collections.abc import Iterable
from pathlib import Path


def for_accepting(
    certificate: bytes, secret: bytes, pinned: Iterable[bytes], private: Path
) -> ssl.SSLContext:
    """Admits only the holders of the `pinned` certificates."""
    context = _context(ssl.PROTOCOL_TLS_SERVER, certificate, secret, private)
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
    context.num_tickets = 0  # a resumed session would skip the check
    if anchors := b"".join(pinned):
        context.load_verify_locations(cadata=anchors)
    return context


def for_dialling(certificate: bytes, secret: bytes, private: Path) -> ssl.SSLContext:
    """The caller must compare the server's certificate with its pins before it says anything.

    TLS has by then proved that the server holds that certificate's key.
    """
    context = _context(ssl.PROTOCOL_TLS_CLIENT, certificate, secret, private)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _context(protocol: int, certificate: bytes, secret: bytes, private: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    pair = secret + ssl.DER_cert_to_PEM_cert(certificate).encode()
    # The ssl module reads keys only from a path. A file in memory also works on a full disk.
    if hasattr(os, "memfd_create") and Path("/proc/self/fd").exists():
        with open(os.memfd_create("key"), "wb", buffering=0) as memory:
            memory.write(pair)
            context.load_cert_chain(f"/proc/self/fd/{memory.fileno()}")
    else:
        with tempfile.NamedTemporaryFile(dir=private, buffering=0) as file:
            file.write(pair)
            context.load_cert_chain(file.name)
    return context


def for_clients(certificate: Path, key: Path | None) -> tuple[ssl.SSLContext, bytes]:
    """A context from PEM files, and its certificate as DER. Raises OSError or ValueError."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.load_cert_chain(certificate, key, password=_refuse_password)
    first = re.search(
        "-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----",
        certificate.read_text("latin-1"),
        re.DOTALL,
    )
    assert first is not None
    return context, ssl.PEM_cert_to_DER_cert(first[0])


def _refuse_password() -> bytes:
    raise ValueError("the key is encrypted, and a daemon has no one to ask for its password")
