"""Keeps a relay running, in a child process, for each outbox of the configuration file."""

import asyncio
import logging
import sys
from collections.abc import Callable, Mapping

from brokerd.activation.programs import log_output, start_guarded
from brokerd.engine.state.users import ADMIN, User
from brokerd.runtime.runtime import Runtime
from brokerd.security.logins import Logins
from brokerd.settings import Outbox

log = logging.getLogger("brokerd")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 15.0
_POLL = 0.5
_TIME_TO_START = 3.0  # a relay that cannot reach its tables has ended by then


class Relays:
    def __init__(
        self,
        runtime: Runtime,
        logins: Logins,
        admin_secret: str,
        make_url: Callable[[str, str, str], str],
    ) -> None:
        self._runtime, self._logins = runtime, logins
        self._admin_secret, self._make_url = admin_secret, make_url
        self._tasks: list[asyncio.Task[None]] = []

    def start(self, outboxes: Mapping[str, Outbox]) -> None:
        loop = self._runtime.loop
        self._tasks = [loop.create_task(self._keep(*named)) for named in outboxes.items()]

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _keep(self, name: str, outbox: Outbox) -> None:
        loop, engine, pause = self._runtime.loop, self._runtime.engine, _FIRST_PAUSE
        while True:
            if failure := self._lack(outbox):
                log.warning("The relay of outbox %r is not running. %s", name, failure)
                while failure := self._lack(outbox):
                    engine.relay_failures[name] = failure
                    await asyncio.sleep(_POLL)
            started_at = loop.time()
            try:
                failure = await self._run(name, outbox, engine.users.get(outbox.user))
            except (OSError, UnicodeError) as error:
                failure = f"It could not start: {error}."
            engine.relay_failures[name] = failure or "It ended without a word."
            log.warning("The relay of outbox %r has ended, and will start again.", name)
            is_brief = loop.time() - started_at < _LONGEST_PAUSE
            pause = min(2 * pause, _LONGEST_PAUSE) if is_brief else _FIRST_PAUSE
            await asyncio.sleep(pause)

    def _lack(self, outbox: Outbox) -> str:
        """What must exist before the relay can log in; empty if nothing."""
        engine = self._runtime.engine
        if outbox.user != ADMIN and outbox.user not in engine.users:
            return f"It waits for user {outbox.user!r}. Run `brokerd user create`."
        if outbox.database not in engine.catalog.databases:
            return f"It waits for database {outbox.database!r}. Run `brokerd database create`."
        return ""

    async def _run(self, name: str, outbox: Outbox, user: User | None) -> str:
        """Returns the relay's last words."""
        engine = self._runtime.engine
        command = [sys.executable, "-P", "-m", "brokerd", "outbox", "run"]
        command += [f"--poll={outbox.poll:f}"] + [f"--sqlite={outbox.sqlite}"] * bool(outbox.sqlite)
        with self._logins.token_for(user) as token:
            secret = self._admin_secret if user is None else token
            environment = {"BROKERD_URL": self._make_url(outbox.user, secret, outbox.database)}
            if outbox.postgres is not None:  # any local user can read a command's arguments
                environment["BROKERD_OUTBOX_POSTGRES"] = outbox.postgres
            child = await start_guarded(command, None, environment)
            assert child.stdin is not None and child.stdout is not None
            output = asyncio.ensure_future(log_output(child.stdout, f"outbox {name}", secret))
            try:
                await asyncio.wait([output], timeout=_TIME_TO_START)
                while not output.done() and engine.users.get(outbox.user) is user:
                    engine.relay_failures.pop(name, None)
                    await asyncio.wait([output], timeout=_POLL)
            finally:
                child.stdin.close()
                await child.wait()
            return await output
