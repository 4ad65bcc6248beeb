"""What a failure has in common with others: its exception, without what varies."""

import re
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from brokerd.engine.state.entities import LAST_FAILURE

_LONGEST = 300
_FRAME = 'File "'
_GUTTER = re.compile(r"^ *\| ")  # of the tracebacks within an exception group
_CLASS = re.compile(r"[\w.]+(: |$)")
_VARIES = re.compile(r"[\w.+-]+@[\w.-]+|[\w-]*\d[\w-]*")


class Cause(NamedTuple):
    id: str
    pattern: str  # the exception, with # for each word that has a digit and each mail address
    exception: str
    traceback: str | None  # the whole text, if there is more to it than the exception


def cause_of(reason: str) -> Cause:
    """The letters that died because an earlier message of their dialog failed share its cause."""
    return _read(reason.partition(LAST_FAILURE)[2] or reason)


def pattern_of(line: str) -> str:
    kind = found[0] if (found := _CLASS.match(line)) else ""
    return kind + _VARIES.sub("#", line[len(kind) :])


@lru_cache(maxsize=256)
def _read(failure: str) -> Cause:
    exception = _exception_in(failure)[:_LONGEST]
    pattern = pattern_of(exception)
    digest = blake2b(pattern.encode(errors="replace"), digest_size=5).hexdigest()
    return Cause(digest, pattern, exception, None if exception == failure else failure)


def _exception_in(failure: str) -> str:
    """In a traceback, it is the first line after the last frame that is not indented."""
    if "most recent call last" in failure or f"\n  {_FRAME}" in failure:
        for line in failure.rpartition(f"  {_FRAME}")[2].splitlines()[1:]:
            if (line := _GUTTER.sub("", line)) and not line[0].isspace():
                return line
    return failure.strip().partition("\n")[0].strip()
