"""The cluster's key. All that PostgreSQL holds of messages and secrets is encrypted with it."""

import base64
import hmac
import secrets
from pathlib import Path
from typing import Self

import zstandard
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from brokerd.cluster.errors import ClusterError
from brokerd.security.admin import write_private
from brokerd.sqlite.syncs import sync_path
from brokerd_protocol.text import unicode_encoding

_PREFIX, _SIZE = "brokerd-cluster-key-", 32


class Cipher:
    """AES-GCM for one epoch or snapshot. A number is the nonce, so it must have one content.

    It compresses first, since PostgreSQL pays for each byte several times, and cannot do so after.
    """

    def __init__(self, key: bytes) -> None:
        self._aead = AESGCM(key)
        self._compress = zstandard.ZstdCompressor(level=1).compress

    def seal(self, number: int, content: bytes, label: bytes = b"") -> bytes:
        return self._aead.encrypt(number.to_bytes(12), self._compress(content), label)

    def open(self, number: int, sealed: bytes, label: bytes = b"") -> bytes:
        try:
            return zstandard.decompress(self._aead.decrypt(number.to_bytes(12), sealed, label))
        except InvalidTag:
            raise ClusterError(
                "What PostgreSQL holds cannot be decrypted. The key file is not this cluster's, or "
                "the data was changed. Copy the file that `brokerd cluster init` used."
            ) from None


class ClusterKey:
    def __init__(self, secret: bytes) -> None:
        self._secret = secret

    @classmethod
    def read(cls, path: Path, creates: bool = False) -> Self:
        try:
            if creates and not path.exists():
                write_private(path, _PREFIX + secrets.token_urlsafe(_SIZE))
                sync_path(path.absolute().parent)
            content = path.read_bytes()
            text = content.decode(unicode_encoding(content)).strip()
            secret = base64.urlsafe_b64decode(text.removeprefix(_PREFIX) + "=")
        except OSError as error:
            raise ClusterError(f"Cannot use the key file {path}: {error.strerror}.") from None
        except ValueError:
            text, secret = "", b""
        if not text.startswith(_PREFIX) or len(secret) != _SIZE:
            raise ClusterError(
                f"{path} is not a cluster's key. Use the file that `brokerd cluster init` made; "
                "it makes one if you name a file that does not exist."
            )
        return cls(secret)

    def cipher(self, purpose: str, salt: bytes) -> Cipher:
        return Cipher(self._derive(purpose, salt))

    def sign(self, text: str) -> bytes:
        return hmac.digest(self._derive("signature", b""), text.encode(), "sha256")

    def _derive(self, purpose: str, salt: bytes) -> bytes:
        return HKDF(hashes.SHA256(), _SIZE, salt, purpose.encode()).derive(self._secret)
