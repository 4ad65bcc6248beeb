"""One of a worker's readers: receive, handle, and commit with the next receive."""

import logging
import math
import threading
import time
from asyncio import CancelledError
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from brokerd_client._transport.steps import Pause, Steps
from brokerd_client._worker import handlers
from brokerd_client.message import Message, read_messages
from brokerd_protocol import errors

if TYPE_CHECKING:
    from brokerd_client.worker import Worker

log = logging.getLogger("brokerd_client")

_WAIT, _WAIT_UNTIL_IDLE = 0.5, 0.02
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
#: At the start these are a mistake; later, an operator's doing, which may be undone.
_MISTAKES = (
    errors.UnknownObject,
    errors.PermissionDenied,
    errors.UnknownDatabase,
    errors.InvalidArgument,
)


class Lane:
    def __init__(
        self, worker: "Worker", broker: Any, call: Callable[..., Any], brief: bool
    ) -> None:
        self.deadline = math.inf  # of the handlers that are running
        self.is_busy = self.is_abandoned = False
        self.found_none_since = 0.0  # when the last empty receive began
        self.tx: Any = None
        self._worker, self._broker, self._call = worker, broker, call
        self._database = worker.share_with and handlers.Database(worker.share_with)
        self._receive = {"op": "receive", "queue": worker.queue, "top": worker.batch}
        self._receive |= {"timeout": _WAIT_UNTIL_IDLE if brief else _WAIT}
        if worker.batch > 1:
            self._receive["groups"] = worker.batch
        self._has_worked = False
        self._timing = threading.Lock()  # handlers either end in time or are abandoned, never both

    def run(self) -> Steps[None]:
        worker, pause = self._worker, _FIRST_PAUSE
        while not (worker.is_stopping or self.is_abandoned):
            tx = self.tx = self._broker.transaction()
            try:
                yield from self._work(tx)
                pause = _FIRST_PAUSE
            except Exception as error:
                was_busy = self.is_busy
                if handlers.is_no_fault_of_the_message(error):
                    tx._end(cancel=True)
                yield from tx._drop_sql()
                yield from tx._rollback(handlers.explain(error))
                if self._database:
                    yield from self._database.close()
                if not isinstance(error, errors.QueueDisabled):
                    worker.note_activity(failed=True)
                self.is_busy = False
                if was_busy and not isinstance(error, errors.ConnectionLost):
                    log.error(
                        "A message of queue %r was rolled back.", worker.queue, exc_info=error
                    )
                elif not was_busy:
                    self._check_hope(error)
                    if isinstance(error, errors.QueueDisabled):
                        self.found_none_since = time.monotonic()
                    log.warning("Cannot work on queue %r yet: %s", worker.queue, error)
                    yield Pause(pause)
                    pause = min(2 * pause, _LONGEST_PAUSE)
            except CancelledError:
                yield from tx._drop_sql()
                self.is_abandoned = True
        if self._database:
            yield from self._database.close()

    def abandon_if_late(self, reason: str) -> bool:
        """From any thread. Once its handlers have ended, the lane is left to commit."""
        with self._timing:
            if self.deadline >= time.monotonic():
                return False
            self.is_abandoned = True
            self.tx._forfeit(reason)
            if self._database:
                self._database.sever()
        return True

    def _check_hope(self, error: Exception) -> None:
        is_misused = isinstance(error, errors.SharingError) and error.__cause__ is None
        is_mistake = isinstance(error, _MISTAKES) and not self._has_worked
        if is_misused or is_mistake or isinstance(error, errors.LoginFailed):
            raise error

    def _work(self, tx: Any) -> Steps[None]:
        worker, database = self._worker, self._database
        if database:  # before receiving, so that no message is blamed for a database that is down
            yield from database.settle_orphans(self._broker)
        asked_at = time.monotonic()
        messages = self._note((yield from tx._ask(dict(self._receive))), asked_at)
        while messages:
            self.is_busy = True
            if database:
                yield from self._share(tx, database)
            self.deadline = time.monotonic() + worker.timeout
            try:
                yield from handlers.handle(tx, messages, worker.handlers, self._call)
            finally:
                with self._timing:
                    self.deadline = math.inf
            if database or worker.is_stopping or tx._is_over:
                break
            asked_at, tx._ended = time.monotonic(), None
            try:
                runs = yield from tx._commit(dict(self._receive))
            except errors.BrokerError as error:
                self.is_busy = not error.committed
                raise
            worker.note_activity()
            messages = self._note(runs, asked_at)
        if messages:
            yield from tx._leave(None)
            worker.note_activity()
        else:
            tx._end(cancel=True)
        self.is_busy = False

    def _share(self, tx: Any, database: handlers.Database) -> Steps[None]:
        try:
            yield from tx._share((yield from database.connection()), will_write=True)
        except Exception:  # a database that is locked or away is no fault of the message
            tx._end(cancel=True)
            self.is_busy = False
            raise

    def _note(self, runs: Any, asked_at: float) -> list[Message]:
        self._has_worked = True
        if not runs:
            self.found_none_since = asked_at
        self.tx._has_received = bool(runs)
        return read_messages(runs)
