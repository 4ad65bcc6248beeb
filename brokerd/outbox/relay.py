"""Posts an outbox's rows exactly once and in order. docs/outbox.md says why that holds."""

import logging
import math
import time
import uuid
from contextlib import suppress

from brokerd.outbox import receipts
from brokerd.outbox.receipts import Receipt
from brokerd.outbox.tables import BEHIND, Backlog, SqlFailed, State, Table
from brokerd_client import Broker
from brokerd_client.internal import (
    InternalTransaction,
    ask,
    define,
    drive,
    outbox_rows,
    outbox_tables,
    transaction,
)
from brokerd_protocol import errors

log = logging.getLogger("brokerd")

Row = outbox_rows.Row
#: For each of a batch's rows that was dealt with: why it was refused, or None if it was posted.
Outcomes = list[str | None]

_REPORT_EVERY = 5.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
_SLOW_POLL = 0.03
_SLOW_POLLS_TO_WARN = 10
_REPEAT_LOG_AFTER = 60.0
_MAX_REASON = 1000


class Stopped(Exception):
    """Going on could repeat or lose messages, so an operator must decide."""


class Relay:
    def __init__(self, broker: Broker, table: Table, poll: float) -> None:
        self._broker, self._table, self._poll = broker, table, poll
        self._identity: str | None = None  # once the daemon knows it
        self._backlog = Backlog(0, 0, 0)
        self._report_at = self._failing_since = 0.0
        self._slow_polls = 0
        self._logged_at: dict[str, float] = {}

    def run(self, until_idle: bool = False) -> None:
        """With `until_idle`, it returns once no row is pending, and raises any failure."""
        pause = _FIRST_PAUSE
        while True:
            try:
                rest = self._step()
                if rest and until_idle and not self._table.has_pending():
                    self._report(None)
                    return
                pause, self._failing_since = _FIRST_PAUSE, 0
            except (SqlFailed, errors.BrokerError) as error:
                is_refusal = isinstance(error, errors.LoginFailed | errors.UnknownOperation)
                if until_idle or is_refusal:
                    raise
                self._log_now_and_then(f"Cannot relay {self._table.title} yet: {error}")
                self._report_failure(error)
                rest, pause = pause, min(2 * pause, _LONGEST_PAUSE)
            time.sleep(rest)

    def _step(self) -> float:
        """Returns how long to rest."""
        if self._identity is None or time.monotonic() >= self._report_at:
            self._register()
            self._turn()  # which also finds a restore while no row is pending
            if self._identity is None:
                return 0
            self._report(None)
            if self._backlog.refused:
                self._table.free_followers()
        began = time.monotonic()
        has_pending = self._table.has_pending()
        rest = self._rest_after_poll(time.monotonic() - began)
        return 0 if has_pending and self._turn() else rest

    def _register(self) -> None:
        state = self._table.claim()
        _check_place(state)
        define(self._broker, "register_outbox", name=state.identity)
        self._identity = state.identity

    def _turn(self) -> bool:
        """Relay one batch. Returns whether there is more to do at once."""
        identity = self._identity
        assert identity is not None
        with transaction(self._broker) as tx:
            last = receipts.lock(tx, identity)
            largest = outbox_rows.largest_row(tx.pool.limits)
            state, rows = self._table.read_batch(largest)
            _check_place(state)
            if last is not None and state.receipt == last.predecessor:  # its relay was interrupted
                self._table.apply(identity, last)
                state, rows = self._table.read_batch(largest)
            if state.identity != identity:  # it has been adopted as a copy, or made anew
                self._identity = None
                return True
            if state.receipt != (last and last.id):
                # This raises if the lock was lost, and so another relay may have gone on.
                receipts.lock(tx, identity)
                self._stop_for_restore()
            if last is not None and _survivors(last, rows):
                self._delete_again(identity, last, largest)
                return True
            if not rows:
                return False
            outcomes = _post(tx, rows)
            listed = [(row.id, row.token, why) for row, why in zip(rows, outcomes, strict=False)]
            receipt = Receipt(str(uuid.uuid4()), state.receipt, listed)
            receipts.replace(tx, identity, receipt)
            drive(tx.commit())
        self._table.apply(identity, receipt)
        if refused := [(row, why) for row, _, why in listed if why and not why.startswith(BEHIND)]:
            log.warning("Refused %d of the rows. The first is %d: %s", len(refused), *refused[0])
        size = sum(row.size for row in rows)
        is_full = len(rows) == outbox_tables.BATCH_ROWS or size > outbox_tables.BATCH_BYTES // 2
        return is_full or len(outcomes) < len(rows)

    def _delete_again(self, identity: str, last: Receipt, largest: int) -> None:
        """Something kept sent rows from being deleted, and they must not be sent twice."""
        sent = [row for row in last.rows if row[2] is None]
        self._table.apply(identity, Receipt(last.id, last.id, sent))
        if left := _survivors(last, self._table.read_batch(largest)[1]):
            cure = "Remove the trigger, rule or policy that keeps it."
            raise SqlFailed(f"Row {min(left)} has been sent, but DELETE leaves it there", cure)

    def _stop_for_restore(self) -> None:
        error = Stopped(
            "The outbox and the daemon disagree on the last batch: one of them was restored, this "
            "is another daemon or database, or a copy has been relayed or adopted. To go on here, "
            "and accept repeated or lost messages: brokerd outbox adopt --moved --force"
        )
        self._report_failure(error)
        raise error

    def _rest_after_poll(self, took: float) -> float:
        self._slow_polls = self._slow_polls + 1 if took > _SLOW_POLL else 0
        if self._slow_polls < _SLOW_POLLS_TO_WARN:
            return self._poll
        self._log_now_and_then(
            f"Polls of {self._table.title} are slow, so they are spaced out. An old transaction "
            "may be keeping deleted rows from being vacuumed."
        )
        return max(self._poll, min(4 * took, _LONGEST_PAUSE))

    def _report(self, error: Exception | None) -> None:
        self._report_at = time.monotonic() + _REPORT_EVERY
        if error is None:
            self._backlog = self._table.backlog()
        what = {"place": self._table.title, "error": error and _plain(str(error))}
        ask(self._broker, "report_outbox", name=self._identity, **what, **self._backlog._asdict())

    def _report_failure(self, error: Exception) -> None:
        """Only a lasting one, as a restart of the database should not make the daemon unhealthy."""
        now = time.monotonic()
        self._failing_since = self._failing_since or now
        is_lasting = isinstance(error, Stopped) or now > self._failing_since + _REPORT_EVERY
        if self._identity and is_lasting and not isinstance(error, errors.ConnectionLost):
            with suppress(errors.BrokerError):
                self._report(error)
        self._report_at = 0  # so that a recovery is reported at once

    def _log_now_and_then(self, text: str) -> None:
        now = time.monotonic()
        if now > self._logged_at.get(text, -math.inf) + _REPEAT_LOG_AFTER:
            self._logged_at = {text: now}
            log.warning("%s", text)


def _check_place(state: State) -> None:
    if state.identity is not None and state.place != state.here:
        raise Stopped(
            "The outbox is not where its first relay found it. If it replaces the original, run "
            "`brokerd outbox adopt --moved`. If the original lives on, run `brokerd outbox adopt "
            "--copy`."
        )


def _survivors(last: Receipt, rows: list[Row]) -> list[int]:
    sent = {(row, token) for row, token, refusal in last.rows if refusal is None}
    return [row.id for row in rows if (row.id, row.token) in sent]


def _post(tx: InternalTransaction, rows: list[Row]) -> Outcomes:
    """All together if the daemon takes them all, and otherwise one by one."""
    if not any(row.behind for row in rows) and _attempt(tx, rows) is None:
        return [None] * len(rows)
    outcomes: Outcomes = []
    first_refused: dict[tuple[bytes | None, bytes | None], int] = {}
    for row in rows:
        group = row.from_service, row.target_group
        if behind := row.behind or first_refused.get(group):
            outcomes.append(f"{BEHIND}{behind}, which was refused.")
        elif (error := _attempt(tx, [row])) is None:
            outcomes.append(None)
        elif isinstance(error, errors.TransactionTooLarge) and None in outcomes:
            break  # it may fit in the next batch
        else:
            outcomes.append(_plain(str(error)))
            if row.target_group is not None:
                first_refused[group] = row.id
    return outcomes


def _attempt(tx: InternalTransaction, rows: list[Row]) -> errors.BrokerError | None:
    """Post the rows within a savepoint. It raises what is no fault of theirs."""
    savepoint = tx.enter_savepoint()
    try:
        for row in rows:
            outbox_rows.post_row(tx, row)
        drive(tx.leave_savepoint(savepoint, failed=False))
    except errors.BrokerError as error:
        if tx.is_over or (error.retryable and not isinstance(error, errors.TransmissionQueueFull)):
            raise
        drive(tx.leave_savepoint(savepoint, failed=True))
        return error
    return None


def _plain(text: str) -> str:
    """A reason that a database of any encoding can store."""
    return text[:_MAX_REASON].encode("ascii", "backslashreplace").decode().replace("\0", "")
