"""T-SQL's results as tables, CSV or JSON. In the last two, stdout carries only rows."""

import csv
import re
import sys
from typing import Any

import click

from brokerd.cli.output import align, printable, say, show_json
from brokerd_client.internal import column_keys
from brokerd_protocol.text import counted

_WIDEST_PADDING = 80
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")  # also at full width
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)


def _text(value: object) -> str:
    return "0x" + value.hex().upper() if isinstance(value, bytes) else str(value)


def _for_spreadsheet(value: object) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    text = "" if value is None else _text(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


class Tables:
    def __init__(self) -> None:
        self._columns: list[list[str]] | None = None  # each a name and a type
        self._rows: list[list[Any]] = []

    def begin(self, columns: list[list[str]]) -> None:
        self.end()
        self._columns = columns

    def add(self, rows: list[list[Any]]) -> None:
        self._rows += rows

    def end(self) -> None:
        columns, rows, self._columns, self._rows = self._columns, self._rows, None, []
        if columns is not None:
            self._show(columns, rows)

    def count(self, rows: int) -> None:
        self.print(f"({counted(rows, 'row')} affected)")

    def print(self, text: str) -> None:
        self.end()
        say(*(line.expandtabs() for line in text.splitlines() or [""]))

    def warn(self, text: str) -> None:
        self.end()
        for line in text.splitlines() or [""]:
            click.echo(printable(line), err=True)

    def close(self) -> None:
        self.end()

    def _show(self, columns: list[list[str]], rows: list[list[Any]]) -> None:
        table = [[name for name, _ in columns]]
        table += [["NULL" if value is None else _text(value) for value in row] for row in rows]
        say(*align(table, underline=True, widest=_WIDEST_PADDING))


class _RowsOnly(Tables):
    def count(self, rows: int) -> None:
        pass

    def print(self, text: str) -> None:
        self.warn(text)


class Csv(_RowsOnly):
    """Prints each result as CSV, with an empty line between results."""

    _has_shown = False

    def _show(self, columns: list[list[str]], rows: list[list[Any]]) -> None:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        if self._has_shown:
            writer.writerow([])
        self._has_shown = True
        writer.writerow(_for_spreadsheet(name) for name, _ in columns)
        writer.writerows(map(_for_spreadsheet, row) for row in rows)


class Json(_RowsOnly):
    """Prints one list of results, each a list of rows."""

    def __init__(self) -> None:
        super().__init__()
        self._results: list[list[dict[str, Any]]] = []

    def close(self) -> None:
        self.end()
        show_json(self._results)

    def _show(self, columns: list[list[str]], rows: list[list[Any]]) -> None:
        keys = column_keys([name for name, _ in columns])
        result = [dict(zip(keys, row, strict=True)) for row in rows]
        for key, (_, kind) in zip(keys, columns, strict=True):
            for row in result if kind == "bit" else ():
                row[key] = None if row[key] is None else bool(row[key])
        self._results.append(result)
