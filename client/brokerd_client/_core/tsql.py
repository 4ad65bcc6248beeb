"""Python's values to T-SQL's types, and back."""

import logging
from collections.abc import Callable, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from brokerd_protocol.errors import InvalidArgument

log = logging.getLogger("brokerd_client")

_READERS: dict[str, Callable[[Any], Any]] = {
    "bit": bool,
    "uniqueidentifier": UUID,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    **dict.fromkeys(("decimal", "money", "smallmoney"), Decimal),
    **dict.fromkeys(("smalldatetime", "datetime", "datetime2"), datetime.fromisoformat),
    "datetimeoffset": lambda text: datetime.fromisoformat(text[:-7] + text[-6:]),
}


def bind(variables: Mapping[str, Any]) -> dict[str, tuple[str, Any]]:
    return {name: _typed(name, value) for name, value in variables.items()}


def _typed(name: str, value: Any) -> tuple[str, Any]:
    match value:
        case None | str():
            return "nvarchar(max)", value
        case bool():
            return "bit", int(value)
        case int() if abs(value) < 2**63:
            return "int" if abs(value) < 2**31 else "bigint", int(value)
        case float():
            return "float", value
        case bytes() | bytearray() | memoryview():
            return "varbinary(max)", bytes(value)
        case UUID():
            return "uniqueidentifier", str(value)
        case Decimal() | int() if Decimal(value).is_finite():
            whole, _, fraction = f"{abs(Decimal(value)):f}".partition(".")
            return f"decimal({len(whole + fraction)}, {len(fraction)})", f"{Decimal(value):f}"
        case datetime():
            return "datetime2" if value.tzinfo is None else "datetimeoffset", value.isoformat()
        case date() | time():
            return "date" if isinstance(value, date) else "time", value.isoformat()
    raise InvalidArgument(f"The value of {name!r}, a {type(value).__name__}, has no T-SQL type.")


def column_keys(names: list[str]) -> list[str]:
    """A column with no name, or with an earlier one's, has its position added."""
    return [
        name if name and name not in names[:index] else f"{name or 'column'}{index + 1}"
        for index, name in enumerate(names)
    ]


class LastResult:
    """Reads a batch's pages of output. The batch's PRINT output goes to the log."""

    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []
        self._columns: list[tuple[str, Callable[[Any], Any] | None]] = []

    def read(self, page: dict[str, Any]) -> bool:
        """Returns whether more pages follow."""
        for item in page["output"]:
            if "columns" in item:
                keys = column_keys([name for name, _ in item["columns"]])
                readers = [_READERS.get(kind) for _, kind in item["columns"]]
                self.rows, self._columns = [], list(zip(keys, readers, strict=True))
            elif "print" in item:
                log.info("%s", item["print"])
            elif "notice" in item:
                log.warning("%s", item["notice"])
            for row in item.get("rows", ()):
                cells = zip(self._columns, row, strict=True)
                self.rows.append(
                    {k: read(v) if read and v is not None else v for (k, read), v in cells}
                )
        return bool(page["more"])
