"""SQL Server measures text in UTF-16 units, so an emoji has two positions."""

import re
from collections.abc import Callable
from typing import Any

_WIDE = re.compile("[\U00010000-\U0010ffff]")


def length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-16-le", "surrogatepass")) // 2


def apart(text: str) -> str:
    """The text with one character for each UTF-16 unit."""
    return text if text.isascii() else _WIDE.sub(_halves, text)


def together(text: str) -> str:
    """Half a pair cannot be stored or sent, so it becomes U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def cut(text: str, size: int) -> str:
    return text if len(text) * 2 <= size else together(apart(text[:size])[:size])


def counting(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, with its positions in units."""

    def apply(*arguments: Any) -> Any:
        result = function(*[apart(one) if isinstance(one, str) else one for one in arguments])
        return together(result) if isinstance(result, str) else result

    return apply


def _halves(match: re.Match[str]) -> str:
    high, low = divmod(ord(match[0]) - 0x10000, 0x400)
    return chr(0xD800 + high) + chr(0xDC00 + low)
