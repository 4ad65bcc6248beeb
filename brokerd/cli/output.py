"""Tables and JSON. Whatever users wrote is shown as text, never as terminal codes."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import click

from brokerd.jsonable import message_row, plain
from brokerd.logs import printable as printable
from brokerd_client import Message
from brokerd_protocol.text import decode

Row = dict[str, Any]

_BODY_WIDTH = 60
_BAR_STEPS = 1000


def displayable(text: str) -> str:
    """Escapes control characters, and those that standard output cannot encode."""
    encoding = sys.stdout.encoding or "utf-8"
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)


def say(*lines: str) -> None:
    for line in lines:
        click.echo(displayable(line))


def warn(text: str) -> None:
    click.echo(f"brokerd: warning: {printable(text)}", err=True)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """On a terminal only. It yields what takes the part that is done."""
    bar: Any = click.progressbar(
        length=_BAR_STEPS, label=label, file=sys.stderr, hidden=not sys.stderr.isatty()
    )
    with bar:
        yield lambda done: bar.update(round(done * _BAR_STEPS) - bar.pos)


def show_json(value: object) -> None:
    click.echo(json.dumps(plain(value), indent=2))


def show_rows(rows: list[Row], as_json: bool, columns: Sequence[str] = (), empty: str = "") -> None:
    """`columns` are for the table, each as `name` or `name:heading`; JSON has them all."""
    if as_json:
        show_json([_with_text_body(row) for row in rows])
    elif not rows:
        click.echo(empty or "No rows.", err=True)
    else:
        say(*table_lines(rows, columns))


def table_lines(rows: list[Row], columns: Sequence[str] = ()) -> list[str]:
    names = [column.partition(":") for column in columns or rows[0]]
    table = [[heading or name for name, _, heading in names]]
    return align(table + [[_cell(row[name]) for name, _, _ in names] for row in rows])


def align(table: list[list[str]], underline: bool = False, widest: int = sys.maxsize) -> list[str]:
    """Pads each column to its width on a terminal, up to `widest`. No cell is cut or wrapped.

    rich's own Table would wrap or cut cells, and is too slow for a query's many rows.
    """
    from rich.cells import cell_len

    table = [[displayable(cell) for cell in row] for row in table]
    widths = [min(max(1, *map(cell_len, cells)), widest) for cells in zip(*table, strict=True)]
    if underline:
        table.insert(1, ["-" * width for width in widths])

    def pad(cell: str, width: int) -> str:
        return cell + " " * (width - cell_len(cell))

    return ["  ".join(map(pad, row, widths)).rstrip() for row in table]


def show_messages(messages: list[Message], as_json: bool, whole: bool) -> None:
    """`whole` shows bodies uncut. A receive needs that, since it deletes the messages."""
    if as_json:
        show_json([message_row(message) for message in messages])
        return
    columns = ["id", "dialog", "sequence:seq", "from_service:from", "type"]
    rows = []
    for message in messages:
        row = message_row(message)
        if message.is_end or message.is_error or message.is_timer:
            row["type"] = message.type.rpartition("/")[2]
        text = row["body"] if row["body"] is not None else "0x" + message.body.hex()
        if message.error is not None:
            text = f"{message.error.code}: {message.error.description}"
        rows.append(row | {"body": text if whole else cut(text)})
    usual: Row = {
        "link": None,
        "group_name": None,
        "status": "ready",
        "attempts": 1,
        "last_failure": None,
        "headers": {},
    }
    columns += [name for name, value in usual.items() if any(row[name] != value for row in rows)]
    show_rows(rows, False, [*columns, "body"], "No messages.")


def _as_text(body: bytes) -> str | None:
    try:
        return decode(body)
    except UnicodeError:
        return None


def _with_text_body(row: Row) -> Row:
    body = row.get("message_body")
    if body is None:
        return row
    text = _as_text(body)
    return row | {"message_body": text} | ({"message_body_base64": body} if text is None else {})


def cut(text: str) -> str:
    from rich.cells import cell_len, set_cell_size

    start = text[: _BODY_WIDTH + 1]
    if len(text) <= _BODY_WIDTH and cell_len(start) <= _BODY_WIDTH:
        return text
    return set_cell_size(start, min(cell_len(start), _BODY_WIDTH - 3)) + "..."


def _cell(value: object) -> str:
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case bytes():
            text = _as_text(value)
            return cut("0x" + value[:_BODY_WIDTH].hex() if text is None else text)
        case datetime():
            return f"{value:%Y-%m-%d %H:%M:%S}Z"
        case list():
            return ", ".join(map(str, value))
        case dict():
            return ", ".join(f"{key}={item}" for key, item in value.items())
    return str(value)
