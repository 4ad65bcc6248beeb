"""One page of a search. It passes through stages in the order that a message does.

So a message that moves on meanwhile may be found twice, and is not missed.
"""

from collections.abc import Iterator
from typing import NamedTuple

from brokerd.admin.search.selection import (
    DEAD,
    DELAYED,
    FAILING,
    HELD,
    QUEUED,
    Found,
    Selection,
    spellings_of,
)
from brokerd.admin.views.dialogs import transmission_status
from brokerd.engine import permissions
from brokerd.engine.state.dialog_states import ENDED
from brokerd.engine.state.entities import FLIGHT, INBOX, OUTBOX, RETURNED, DeadLetter
from brokerd.engine.state.transaction import Transaction
from brokerd.engine.stored import read_return
from brokerd.runtime.runtime import Runtime
from brokerd.store.scanner import Scanner, Stored
from brokerd_protocol import errors
from brokerd_protocol import operations as ops

_PAGE = 1000  # messages
#: The rows that each stage reads, and the places that they stand for.
_STAGES = {"runs": {QUEUED, DELAYED, HELD}, "failing": {FAILING}, "letters": {DEAD}}
_NAMES = list(_STAGES)


class Page(NamedTuple):
    found: list[Found]
    stage: int
    after: bytes | None  # where the next page begins
    examined: int  # rows
    total: int | None  # the rows of the whole search, on its first page

    def after_message(self, one: Found) -> bytes:
        return _cursor(self.stage, one.position)

    def describe(self) -> dict[str, object]:
        return {"after": self.after, "examined": self.examined, "total": self.total}


def read_places(asked: list[str] | None, allowed: tuple[str, ...]) -> set[str]:
    if asked is not None and not (asked and set(asked) <= set(allowed)):
        raise errors.InvalidArgument(f"'places' must list some of: {', '.join(allowed)}.")
    return set(asked or allowed)


class Search:
    def __init__(
        self, runtime: Runtime, tx: Transaction, op: ops.Searching | ops.Peek, places: set[str]
    ) -> None:
        self._runtime, self._tx, self._places, self._now = runtime, tx, places, runtime.now()
        self._queue = None if op.queue is None else tx.database.queues.need(op.queue)
        targets = None if self._queue is None else {one.name for one in self._queue.services}
        self._selection = Selection(op, self._now, targets)
        self._groups = () if op.group is None else spellings_of(op.group)
        # A dropped service's posts may still be on their way.
        self._services = {one.id: one for one in runtime.engine.catalog.services_of(tx.database)}
        self._stages = [n for n, name in enumerate(_NAMES) if _STAGES[name] & places]

    async def page(self, after: bytes | None) -> Page:
        """Its end does not depend on what passes the filters, so it reveals no hidden content."""
        stage, position = self._stages[0], 0
        if after is not None:
            if len(after) != 8 or after[0] not in self._stages:
                raise errors.InvalidArgument("'after' must come from the search's previous page.")
            stage, position = after[0], int.from_bytes(after[1:])

        def scan(scanner: Scanner) -> tuple[list[Found], int | None, int, int | None]:
            name, start = _NAMES[stage], self._start(stage, position)
            seen, reach = self._read(scanner, name, start)
            counts = (scanner.count(_NAMES[n], self._start(n, 0), None) for n in self._stages)
            total = sum(counts) if after is None else None
            return list(filter(self._passes, seen)), reach, scanner.count(name, start, reach), total

        found, reach, examined, total = await self._runtime.scan(scan)
        if reach is not None and (_NAMES[stage] == "failing" or reach < self._selection.ceiling):
            after = _cursor(stage, reach)
        else:
            after = next((_cursor(later, 0) for later in self._stages if later > stage), None)
        return Page(list(self._visible(found)), stage, after, examined, total)

    def _start(self, stage: int, position: int) -> int:
        return position if _NAMES[stage] == "failing" else max(position, self._selection.floor)

    def _read(self, scanner: Scanner, name: str, after: int) -> tuple[Iterator[Found], int | None]:
        if name == "letters":
            letters, reach = scanner.dead_letter_page(after, _PAGE)
            home = self._tx.database.id
            return (_of_letter(one) for one in letters if one.database_id == home), reach
        if name == "failing":
            heads, reach = scanner.failing_page(after, _PAGE)
            own = (one for one in heads if one[0].service_id in self._services)
            return (one for one in map(self._of_head, own) if one.place == FAILING), reach
        services, boxes = list(self._services), [INBOX] * (QUEUED in self._places)
        if self._places & {HELD, DELAYED}:
            boxes += OUTBOX, FLIGHT
        elif self._queue is not None:
            services = [key for key, one in self._services.items() if one.queue is self._queue]
        runs, reach = scanner.waiting_page(services, boxes, self._groups, after, _PAGE)
        found = (
            self._of_message(stored, message_id)
            for stored in runs
            for message_id in range(max(stored[3], after + 1), stored[2].last + 1)
        )
        return (one for one in found if one.place != FAILING), reach

    def _passes(self, one: Found) -> bool:
        """Only the engine knows why a message is held, so that filter waits for the loop."""
        selection = self._selection
        return (
            one.place in self._places
            and selection.takes(one)
            and (one.place in (HELD, DELAYED) or selection.takes_cause(one))
        )

    def _visible(self, found: list[Found]) -> Iterator[Found]:
        engine, user, database = self._runtime.engine, self._tx.user, self._tx.database
        may_look = permissions.may_monitor(user) and not self._selection.is_private
        reasons: dict[int, str] = {}
        for one in found:
            if isinstance(one.source, DeadLetter):
                one.is_readable = permissions.may_read(user, database, one.source)
            else:
                one.is_readable = permissions.may_receive(
                    user, database, one.source[0].service.queue
                )
                if one.place in (HELD, DELAYED):
                    one.reason = transmission_status(engine, one.source, reasons)
                    if not self._selection.takes_cause(one):
                        continue
            if one.is_readable or may_look:
                yield one

    def _of_head(self, stored: Stored) -> Found:
        one = self._of_message(stored, stored[3])
        one.position = stored[0].number
        return one

    def _of_message(self, stored: Stored, message_id: int) -> Found:
        endpoint, group, run, _ = stored
        endpoint.service, endpoint.group = self._services[endpoint.service_id], group
        index, is_outgoing = message_id - run.first, run.box is not None and run.box.kind != INBOX
        one = Found(
            place=QUEUED,
            id=message_id,
            position=message_id,
            source=stored,
            dialog=endpoint.handle,
            sequence=run.sequence + index,
            from_service=endpoint.far_service,
            to_service=endpoint.service.name,
            group=group.id,
            group_name=group.name,
            type=run.type,
            encoding=run.encoding,
            headers=run.headers,
            body=run.bodies[index],
            time=run.time,
        )
        if is_outgoing:
            one.place = DELAYED if run.not_before > self._now else HELD
            one.from_service, one.to_service = one.to_service, one.from_service
            one.group_name = (endpoint.is_initiator and endpoint.target_group) or group.name
            if run.type == RETURNED:
                one.type, one.headers, one.from_service, *_ = read_return(run)
        elif endpoint.failures is not None and (
            attempts := endpoint.failures.rollbacks(message_id)
        ):
            one.attempts, one.failure = attempts, endpoint.failures.reason
            if message_id == endpoint.inbox.head and endpoint.state not in ENDED:
                one.place = FAILING
        return one


def _of_letter(letter: DeadLetter) -> Found:
    return Found(
        place=DEAD,
        id=letter.id,
        position=letter.id,
        source=letter,
        dialog=letter.handle,
        sequence=letter.sequence,
        from_service=letter.from_service,
        to_service=letter.to_service,
        group=letter.group_id,
        group_name=letter.group_name or (letter.target_group if letter.from_initiator else None),
        type=letter.type,
        encoding=letter.encoding,
        headers=letter.headers,
        body=letter.body,
        time=letter.dead_at,
        attempts=letter.attempts,
        reason=letter.reason,
        failure=letter.last_failure,
    )


def _cursor(stage: int, position: int) -> bytes:
    return bytes([stage]) + position.to_bytes(7)
