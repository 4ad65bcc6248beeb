"""One of a worker's consumers: it receives, runs handlers, and commits with the next receive."""

import logging
import math
import threading
import time
from asyncio import CancelledError
from typing import TYPE_CHECKING

from brokerd_client._api.base import client_of
from brokerd_client._api.transaction import core_of
from brokerd_client._shared_commit.adapters import adapt_idle
from brokerd_client._shared_commit.transaction import SharedTransaction
from brokerd_client._transport import process
from brokerd_client._transport.steps import Pause, Steps
from brokerd_client._worker.failures import HandlerFailed, describe
from brokerd_client._worker.handlers import AnyBroker, AnyTransaction, Caller, SqlConnection, handle
from brokerd_client.message import Message
from brokerd_protocol import errors
from brokerd_protocol.fields import MAX_SECONDS
from brokerd_protocol.framing import Frame

if TYPE_CHECKING:
    from brokerd_client.worker import Worker

log = logging.getLogger("brokerd_client")

_WAIT, _WAIT_UNTIL_IDLE = 0.5, 0.02
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
#: These stop a worker that has never received. Later an operator caused them, and may undo that.
_FATAL_AT_START = (
    errors.UnknownObject,
    errors.PermissionDenied,
    errors.UnknownDatabase,
    errors.InvalidArgument,
)


class Consumer:
    def __init__(self, worker: "Worker", broker: AnyBroker, call: Caller, until_idle: bool) -> None:
        self.deadline = math.inf  # of the handlers that are running
        self.is_busy = self.is_abandoned = self._is_excused = False
        self.found_empty_at = 0.0  # when the last empty receive began
        self._tx: SharedTransaction | None = None
        self._worker, self._broker, self._call = worker, broker, call
        self._database = SqlConnection(worker.share_with) if worker.share_with else None
        self._receive: Frame = {"op": "receive", "queue": worker.queue, "top": worker.batch}
        self._receive |= {"timeout": _WAIT_UNTIL_IDLE if until_idle else _WAIT}
        if worker.batch > 1:
            self._receive["groups"] = worker.batch
        self._silence = min(worker.timeout, MAX_SECONDS)
        self._has_worked = False
        # Handlers either end in time or are abandoned, never both.
        self._deadline_lock = threading.Lock()

    @property
    def message(self) -> Message | None:
        """The one whose handler ran last."""
        return None if self._tx is None else self._tx.message

    def run(self) -> Steps[None]:
        worker, pause = self._worker, _FIRST_PAUSE
        while not (worker.is_stopping or self.is_abandoned):
            public = self._broker.transaction()
            tx = self._tx = core_of(public)
            try:
                yield from self._work(public, tx)
                pause = _FIRST_PAUSE
            except Exception as raised:
                was_busy, failed = self.is_busy, raised if type(raised) is HandlerFailed else None
                error = raised if failed is None else failed.error
                # A deferred call's error may come in a later handler, or at the commit.
                is_known = not tx.is_in_batch or (failed is not None and not tx.is_over)
                if isinstance(error, errors.ConnectionLost | errors.Deadlock):
                    tx.finish(cancel=True)  # without a reason, so that no message is blamed
                if failed is not None:
                    tx.blame = failed.blame(tx.pool.limits["features"])
                yield from tx.roll_back_sql()
                yield from tx.rollback(describe(error))
                if self._database:
                    yield from self._database.close()
                if not isinstance(error, errors.QueueDisabled):
                    worker.note_activity(failed=True)
                self.is_busy = False
                if self.is_abandoned:  # which has been logged
                    break
                if was_busy and not isinstance(error, errors.ConnectionLost):
                    worker.note_failure(tx.message if is_known else None, error)
                elif not was_busy:
                    self._raise_if_fatal(error)
                    if isinstance(error, errors.QueueDisabled):
                        self.found_empty_at = time.monotonic()
                    log.warning("Cannot work on queue %r yet: %s", worker.queue, error)
                    yield Pause(pause)
                    pause = min(2 * pause, _LONGEST_PAUSE)
            except CancelledError:
                yield from tx.roll_back_sql()
                self.is_abandoned = True
        if self._database:
            yield from self._database.close()

    def excuse(self, seconds: float) -> None:
        """The whole process stood still, and no one knows whose fault it was. Once for a batch."""
        with self._deadline_lock:
            if not self._is_excused and self.deadline < time.monotonic() + seconds:
                self.deadline, self._is_excused = self.deadline + seconds, True

    def abandon_if_late(self, reason: str) -> bool:
        """From any thread. Once its handlers have ended, the consumer is left to commit."""
        with self._deadline_lock:
            if self._tx is None or self.deadline >= time.monotonic():
                return False
            self.is_abandoned = True
            self._tx.cancel_from_any_thread(reason)
            if self._database:
                self._database.close_from_any_thread()
        return True

    def _raise_if_fatal(self, error: BaseException) -> None:
        is_misused = isinstance(error, errors.SharingError) and error.__cause__ is None
        is_mistake = isinstance(error, _FATAL_AT_START) and not self._has_worked
        if is_misused or is_mistake or isinstance(error, errors.LoginFailed):
            raise error

    def _work(self, public: AnyTransaction, tx: SharedTransaction) -> Steps[None]:
        worker, database = self._worker, self._database
        if database:
            # Orphans may hold the groups that an idle worker waits for. And finding the database
            # down before a receive blames no message.
            sql = adapt_idle((yield from database.open()), tx.pool.is_async)
            yield from client_of(self._broker).open_table(sql)
        receive = self._receive
        if "retries" in tx.pool.limits["features"]:
            receive = receive | {"process": process.identity, "silence": self._silence}
        asked_at = time.monotonic()
        runs = self._read(tx, (yield from tx.ask(dict(receive))), asked_at)
        while runs:
            self.is_busy = True
            if database:
                yield from self._share(tx, database)
            self.deadline, self._is_excused = time.monotonic() + worker.timeout, False
            try:
                yield from handle(public, runs, worker.registered, self._call)
            finally:
                with self._deadline_lock:
                    self.deadline = math.inf
            if database or worker.is_stopping or tx.is_over:
                break
            asked_at = time.monotonic()
            tx.ended.clear()
            try:
                received = yield from tx.commit(dict(receive))
            except errors.BrokerError as error:
                self.is_busy = not error.committed
                raise
            worker.note_activity()
            runs = self._read(tx, received, asked_at)
        if runs:
            yield from tx.leave(None)
            worker.note_activity()
        else:
            tx.finish(cancel=True)
        self.is_busy = False

    def _share(self, tx: SharedTransaction, database: SqlConnection) -> Steps[None]:
        try:
            yield from tx.share((yield from database.open()), will_write=True)
        except Exception:  # a database that is locked or away is no fault of the message
            tx.finish(cancel=True)
            self.is_busy = False
            raise

    def _read(
        self, tx: SharedTransaction, runs: list[Frame] | None, asked_at: float
    ) -> list[Frame]:
        self._has_worked = True
        if not runs:
            self.found_empty_at = asked_at
        tx.has_received = bool(runs)
        return runs or []
