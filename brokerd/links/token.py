"""The one-time token that `link invite` prints and `link join` takes."""

import base64
import zlib
from typing import NamedTuple, Self

import msgpack

from brokerd_protocol.errors import LinkFailed

_PREFIX = "brokerd1_"
_MAX_LENGTH = 256 * 1024


class Token(NamedTuple):
    address: str
    fingerprint: bytes  # of the inviter's certificate
    seed: bytes  # of the key that the inviter will admit
    expires_at: int
    services: tuple[str, ...]

    def __str__(self) -> str:
        packed = msgpack.packb(
            (self.address, self.fingerprint, self.seed, self.expires_at, self.services)
        )
        checked = packed + zlib.crc32(packed).to_bytes(4)
        return _PREFIX + base64.urlsafe_b64encode(checked).decode().rstrip("=")

    @classmethod
    def read(cls, text: str) -> Self:
        """White space is ignored, as mail and terminals break long lines."""
        text = "".join(text[:_MAX_LENGTH].split()).removeprefix("\ufeff")
        try:
            checked = base64.urlsafe_b64decode(text.removeprefix(_PREFIX) + "==")
            if not text.startswith(_PREFIX) or zlib.crc32(checked[:-4]).to_bytes(4) != checked[-4:]:
                raise ValueError
            token = cls(*msgpack.unpackb(checked[:-4], use_list=False))
            kinds = [*map(type, token), *map(type, token.services)]
            if kinds != [str, bytes, bytes, int, tuple] + [str] * len(token.services):
                raise ValueError
            if len(token.seed) != 32:
                raise ValueError
        except (ValueError, TypeError):
            raise LinkFailed(
                "The token is damaged, or is not one. Copy all that `brokerd link invite` printed."
            ) from None
        return token
