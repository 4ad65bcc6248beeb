"""Readers that are programs of the configuration file, each run in a child process."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from brokerd.engine.state.monitors import ActivatedReader
from brokerd.logs import printable
from brokerd.security.logins import Logins
from brokerd.settings import Program

log = logging.getLogger("brokerd")

_GUARD = str(Path(__file__).with_name("guard.py"))
_LINE = 2000
_POLL = 0.05


class Programs:
    def __init__(
        self,
        programs: Mapping[str, Program],
        logins: Logins,
        make_url: Callable[[str, str, str], str],
    ) -> None:
        self._programs, self._logins, self._make_url = programs, logins, make_url

    def handles(self, reader: ActivatedReader) -> bool:
        return reader.program in self._programs

    async def run(self, reader: ActivatedReader) -> str | None:
        program = self._programs[reader.program]
        with self._logins.token_for(reader.user) as token:
            environment = dict(program.environment) | {
                "BROKERD_URL": self._make_url(reader.user.name, token, reader.queue.database.name),
                "BROKERD_QUEUE": reader.queue.name,
                "BROKERD_IDLE_EXIT": f"{program.idle_time:g}",
            }
            try:
                child = await start_guarded(program.command, program.directory, environment)
            except OSError as error:
                return f"could not start in {program.directory}: {error.strerror}"
            except UnicodeError:
                return "could not start: this locale cannot encode its settings. Set LANG=C.UTF-8"
            reader.process = child.pid
            return await _watch(child, reader, program, token)


async def start_guarded(
    command: Sequence[str], directory: Path | None, environment: Mapping[str, str]
) -> asyncio.subprocess.Process:
    """Closing the child's input stops it, and so does the daemon's death."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("BROKERD_")}
    inherited.pop("NOTIFY_SOCKET", None)
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-I", "-S", _GUARD, *command),
        cwd=directory,
        env={**inherited, **environment, "PYTHONUNBUFFERED": "1"},
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        start_new_session=True,
    )


async def _watch(
    child: asyncio.subprocess.Process, reader: ActivatedReader, program: Program, token: str
) -> str | None:
    assert child.stdin is not None and child.stdout is not None
    loop = asyncio.get_running_loop()
    relaying = loop.create_task(log_output(child.stdout, f"{reader.program}[{child.pid}]", token))
    exited, deadline = loop.create_task(child.wait()), loop.time() + program.start_time
    try:
        while not (exited.done() or reader.user.has_received):
            if loop.time() > deadline:
                return f"did not receive within {program.start_time:g} s, and was stopped"
            await asyncio.wait([exited], timeout=_POLL)
        status = await asyncio.shield(exited)
    finally:
        child.stdin.close()  # which tells the guard to stop it
        await exited
        await asyncio.wait([relaying], timeout=1)
        relaying.cancel()
    if not status:
        return None
    is_signal = status - 128 in signal.valid_signals()
    how = f"was ended by signal {status - 128}" if is_signal else f"exited with status {status}"
    has_words = relaying.done() and relaying.result()
    return f"{how}, saying: {relaying.result()}" if has_words else how


async def log_output(output: asyncio.StreamReader, name: str, token: str) -> str:
    """Logs each line, and returns the last."""
    last, rest = "", b""
    while True:
        data = await output.read(64 * 1024)
        *lines, rest = (rest + data).split(b"\n")
        if not data or len(rest) > 32 * _LINE:
            lines, rest = [*lines, rest], b""
        for line in filter(bytes.strip, lines):
            text = line.decode(errors="replace").replace(token, "***").rstrip()[:_LINE]
            last = printable(text)
            log.info("%s: %s", name, last)
        if not data:
            return last
