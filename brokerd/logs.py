"""The daemon's log on standard error, as text or JSON. No name can forge a line in either."""

import json
import logging
import os
import sys
from contextlib import suppress
from datetime import UTC, datetime


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        lines = [f"{self.formatTime(record)} {record.levelname} {record.getMessage()}"]
        if record.exc_info:
            lines += [f"    {line}" for line in self.formatException(record.exc_info).split("\n")]
        return "\n".join(map(printable, lines))


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


class _StandardError(logging.Handler):
    """Drops a line that cannot be written, as to a closed terminal or pipe, or a full disk.

    `sys.stderr` would keep it in its buffer, and fail the process's exit on it.
    """

    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = f"{self.format(record)}\n".encode(
                sys.getfilesystemencoding(), "backslashreplace"
            )
        except Exception:
            self.handleError(record)
            return
        with suppress(OSError):
            while line:
                line = line[os.write(2, line) :]


def start(log_format: str) -> None:
    handler = _StandardError()
    handler.setFormatter(_Json() if log_format == "json" else _Text())
    logging.basicConfig(handlers=[handler], level=logging.INFO)
    logging.captureWarnings(True)
