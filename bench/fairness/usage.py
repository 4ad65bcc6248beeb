"""What a daemon uses of the processor and of memory, as Linux counts it."""

import ctypes
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from bench.processes import family_of


def cpu_clock(pid: int) -> Callable[[], float]:
    """The CPU time of all the process's threads, which /proc gives only in hundredths."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise ProcessLookupError(pid)
    return lambda: time.clock_gettime(clock.value)


def forget_peaks(pid: int) -> None:
    for member in family_of(pid):
        with suppress(OSError):  # it has ended
            Path(f"/proc/{member}/clear_refs").write_text("5")


def peak_megabytes(pid: int) -> float:
    """The sum of the peaks of the daemon and its living children, since `forget_peaks`."""
    kibibytes = 0
    for member in family_of(pid):
        with suppress(OSError):
            status = Path(f"/proc/{member}/status").read_text()
            kibibytes += sum(map(int, re.findall(r"VmHWM:\s*(\d+)", status)))
    return kibibytes * 1024 / 1e6
