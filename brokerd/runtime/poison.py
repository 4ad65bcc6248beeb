"""The file that tells the next start which delivery ended the daemon.

It is beside the store because nothing is written to the store after a fault.
"""

import json
import logging
from contextlib import suppress
from pathlib import Path

from brokerd.engine.state.poison import Mark
from brokerd.sqlite.syncs import sync_file

log = logging.getLogger("brokerd")

POISON_FILE = "undeliverable.jsonl"


class PoisonFile:
    def __init__(self, directory: Path) -> None:
        self._path = directory / POISON_FILE

    def read(self) -> list[Mark]:
        marks = []
        with suppress(FileNotFoundError):
            for line in self._path.read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a crash may have torn the line
                    marks.append(Mark(*json.loads(line)))
        return marks

    def add(self, mark: Mark) -> None:
        try:
            with self._path.open("a") as file:
                file.write(f"\n{json.dumps(mark)}\n")
                file.flush()
                sync_file(file.fileno())
        except OSError as error:
            log.error("Cannot note the undeliverable message in %s: %s", self._path, error)

    def clear(self) -> None:
        """Called after a clean stop, so that an upgraded daemon can deliver a retried letter."""
        with suppress(OSError):
            self._path.unlink()
