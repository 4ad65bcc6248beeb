"""Validations that run outside the engine, and a memory of what they found."""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b

#: What is wrong with a body or a schema, or None if it is valid.
Verdict = str | None

_KEPT = 50_000


@dataclass(slots=True, eq=False)
class Check:
    """Bodies to validate, or with none a schema to compile. The runtime brings the verdicts."""

    validation: str
    schema: str | None
    bodies: list[bytes]
    encoding: str | None
    sequence: int | None = None  # of the first body, if its delivery waits for this check
    #: In the order of the bodies, as far as the first fault. Empty until the check is done.
    verdicts: tuple[Verdict, ...] = ()


class Verdicts:
    """The latest verdicts of schemas, by content, so that a commit need not wait for one."""

    def __init__(self) -> None:
        self._known: OrderedDict[bytes, Verdict] = OrderedDict()

    def on_bodies(
        self, kind: str, schema: str, encoding: str | None, bodies: Iterable[bytes]
    ) -> list[Verdict]:
        """As far as the first body that is invalid, or before the first that is not known."""
        found = []
        for body in bodies:
            if (key := _key(kind, schema, encoding, body)) not in self._known:
                break
            found.append(self._recall(key))
            if found[-1] is not None:
                break
        return found

    def on_schema(self, kind: str, schema: str) -> list[Verdict]:
        key = _digest(kind, schema)
        return [self._recall(key)] if key in self._known else []

    def remember(self, check: Check) -> None:
        assert check.schema is not None
        kind, schema = check.validation, check.schema
        keys = [_key(kind, schema, check.encoding, body) for body in check.bodies]
        self._known.update(zip(keys or [_digest(kind, schema)], check.verdicts, strict=False))
        while len(self._known) > _KEPT:
            self._known.popitem(last=False)

    def forget(self, verdict: str) -> None:
        for key in [key for key, known in self._known.items() if known is verdict]:
            del self._known[key]

    def _recall(self, key: bytes) -> Verdict:
        self._known.move_to_end(key)
        return self._known[key]


def _key(kind: str, schema: str, encoding: str | None, body: bytes) -> bytes:
    salt = (encoding or "").encode()
    return blake2b(body, digest_size=16, key=_digest(kind, schema), salt=salt).digest()


@lru_cache(maxsize=64)
def _digest(kind: str, schema: str) -> bytes:
    return blake2b(
        schema.encode(errors="surrogatepass"), digest_size=32, person=kind.encode()
    ).digest()
