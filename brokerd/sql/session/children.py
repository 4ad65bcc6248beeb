"""Makes calls on large values in child processes, where they hold no GIL and can be stopped.

Run as a module, this is the child. It ends when its input does, so it never outlives the daemon.
"""

import os
import pickle
import resource
import select
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from io import BufferedIOBase
from typing import IO, Any, cast

from brokerd.sql.errors import SqlError
from brokerd.sql.values.jobs import Job
from brokerd_protocol.errors import DaemonBusy

CHILDREN = 2

_CHECK_INTERVAL = 0.02  # seconds
_PIECE = 1024 * 1024  # characters
_KEPT_BELOW = 256 * 1024 * 1024  # a child that has grown past this is replaced
_PROGRAM_SIZE = 128 * 1024 * 1024  # the address space that a child takes before its first call

_Child = subprocess.Popen[bytes]


class Children:
    """For the sessions' threads. Every method blocks."""

    def __init__(self, memory: int) -> None:
        """`memory` is how many bytes each child may take for its calls."""
        self._memory = memory + _PROGRAM_SIZE
        self._room = threading.Semaphore(CHILDREN)
        self._idle: list[_Child] = []

    def call(
        self,
        job: Job,
        values: Sequence[Any],
        check: Callable[[], None],
        charge: Callable[[float], None] = lambda spent: None,
    ) -> Any:
        """`check` is called during the waits, and ends the call by raising.

        `charge` is told the child's CPU time.
        """
        while not self._room.acquire(timeout=_CHECK_INTERVAL):
            check()
        try:
            child, is_kept = self._take(), False
            try:
                result, error, is_kept, spent = _ask(child, job, values, check)
            finally:
                if is_kept:
                    self._idle.append(child)
                else:
                    _end(child)
        finally:
            self._room.release()
        charge(spent)
        if error is not None:
            raise error
        return result

    def stop(self) -> None:
        while self._idle:
            _end(self._idle.pop())

    def _take(self) -> _Child:
        with suppress(IndexError):
            while (child := self._idle.pop()).poll() is not None:
                _end(child)
            return child
        command = [sys.executable, "-P", "-m", __name__, str(self._memory)]
        pipe = subprocess.PIPE
        try:  # not in a new session, to which Linux would give a full share whatever its niceness
            return subprocess.Popen(command, stdin=pipe, stdout=pipe, process_group=0)
        except OSError as error:
            raise DaemonBusy(
                f"No process can start for the work on a large value ({error}). Try again."
            ) from None


def _ask(child: _Child, job: Job, values: Sequence[Any], check: Callable[[], None]) -> Any:
    assert child.stdin is not None and child.stdout is not None
    try:
        _write(child.stdin, (job.make, job.arguments, [_in_pieces(value) for value in values]))
        answer = select.poll()
        answer.register(child.stdout, select.POLLIN)
        while not answer.poll(_CHECK_INTERVAL * 1000):
            check()
        return pickle.load(child.stdout)
    except (OSError, EOFError, pickle.UnpicklingError):
        raise DaemonBusy(
            "The process that worked on a large value ended, perhaps for lack of memory. Work on "
            "smaller values, or raise max_sql_memory."
        ) from None


def _end(child: _Child) -> None:
    with suppress(OSError), child:  # which closes the pipes, and waits
        child.kill()


class _Pieces:
    """Text that is encoded and decoded a piece at a time, so that the GIL is not held for long."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __reduce__(self) -> tuple[Any, ...]:
        return "".join, (_Slices(self._text),)


class _Slices(_Pieces):
    def __reduce__(self) -> tuple[Any, ...]:
        text = self._text
        return list, (), None, (text[at : at + _PIECE] for at in range(0, len(text), _PIECE))


def _in_pieces(value: object) -> object:
    return _Pieces(value) if isinstance(value, str) and len(value) > _PIECE else value


def _write(pipe: IO[bytes], message: object) -> None:
    pickler = pickle.Pickler(pipe, pickle.HIGHEST_PROTOCOL)
    pickler.fast = True  # or else it keeps every piece and row until the end
    pickler.dump(message)
    pipe.flush()


def _answer(requests: BufferedIOBase) -> None:
    result = error = None
    began = time.process_time()
    make, arguments, values = pickle.load(requests)
    try:
        result = make(*arguments)(*values)
    except (SqlError, RecursionError, MemoryError) as failure:
        error = failure.with_traceback(None)
    del values
    is_kept, spent = _peak_memory() < _KEPT_BELOW, time.process_time() - began
    _write(sys.stdout.buffer, (_in_pieces(result), error, is_kept, spent))


def _peak_memory() -> int:
    """In bytes. On Linux, `ru_maxrss` starts at the parent's peak, so it is only the fallback."""
    with suppress(OSError), open("/proc/self/status", "rb") as status:
        for line in status:
            if line.startswith(b"VmHWM:"):
                return int(line.split()[1]) * 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def _exit_with_daemon() -> None:
    """A call may take hours, in which nothing reads the input."""
    hang_up = select.poll()
    hang_up.register(sys.stdin, select.POLLHUP)
    hang_up.poll()
    os._exit(0)


def _serve(memory: int) -> None:
    os.nice(19)
    threading.Thread(target=_exit_with_daemon, daemon=True).start()
    with suppress(ValueError):  # the daemon's own limit is lower
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    requests = cast(BufferedIOBase, sys.stdin.buffer)
    with suppress(EOFError, BrokenPipeError, MemoryError):
        while True:
            _answer(requests)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
