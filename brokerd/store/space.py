"""Room on the disk. Deleting rows takes space too, so some is set aside for when it is full."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

_BALLAST = 48 * 1024 * 1024
_LOG_SIZE = 32 * 1024 * 1024


class Space:
    """The store's free pages count as space for messages. A file of tables cannot use them."""

    def __init__(self, directory: Path, reserve: int) -> None:
        self._directory, self.reserve = directory, reserve
        self._ballast = directory / "reserve"
        self._ballast_size = min(_BALLAST, reserve // 2)
        #: The log's size between checkpoints: no more than the ballast has room to take in.
        self.log_size = self._ballast_size * 2 // 3 or _LOG_SIZE
        self.free = shutil.disk_usage(directory).free
        self.reusable = 0  # bytes of free pages in the store, as of its last fold
        self.release()

    @property
    def is_below_reserve(self) -> bool:
        """Whether free disk space, without free pages, was below the reserve at the last check."""
        return self.free < self.reserve

    @property
    def slack(self) -> int:
        """The bytes of free pages that a file keeps, since steady traffic soon needs them again."""
        return 0 if self.is_below_reserve else self.log_size // 2

    def is_low(self) -> bool:
        """Whether the store should take no more messages."""
        self.free = free = self.measure()
        size = self._ballast_size
        if size and not self._has_ballast and free >= self.reserve + size:
            self._set_aside(size)
        # A write goes to the log first, where free pages are of no use.
        return free + self.reusable < self.reserve or free < self.reserve // 4

    def has_room(self, size: int) -> bool:
        """Whether `size` more bytes on the disk leave the reserve. Any thread may ask."""
        return self.measure() - size >= self.reserve

    def release(self) -> bool:
        """Delete the file that holds the space set aside. False if there was none."""
        self._has_ballast = False
        with suppress(OSError):
            self._ballast.unlink()
            return True
        return False

    def measure(self) -> int:
        """The bytes that are free on the disk at this moment."""
        try:
            return shutil.disk_usage(self._directory).free
        except OSError:  # the open files go on working if the directory is renamed
            return self.free

    def _set_aside(self, size: int) -> None:
        """If no descriptor is free for the file, the next check tries again."""
        opener = lambda name, flags: os.open(name, flags, 0o600)  # noqa: E731
        with suppress(OSError), open(self._ballast, "wb", opener=opener) as file:
            self._has_ballast = True
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            else:
                file.write(bytes(size))
