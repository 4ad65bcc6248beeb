"""A message that would otherwise be discarded becomes a dead letter, with the reason."""

from typing import TypedDict, Unpack

from brokerd.engine import stored
from brokerd.engine.core import Engine
from brokerd.engine.rules.arguments import milliseconds
from brokerd.engine.rules.dialogs import groups
from brokerd.engine.state.entities import POST, DeadLetter, Endpoint, Run, weigh
from brokerd.engine.state.entries import Database


class Envelope(TypedDict):
    """The fields of a dead letter that its run does not supply."""

    from_database_id: int
    from_service: str
    to_service: str
    to_broker: bytes | None
    contract: str
    from_initiator: bool
    target_group: str | None
    conversation: bytes
    handle: bytes
    reason: str
    error_code: int
    link: str | None
    is_one_of_many: bool


def bury(
    engine: Engine,
    endpoint: Endpoint,
    run: Run,
    *,
    incoming: bool,
    reason: str,
    code: int = 0,
    start: int = 0,
    at_sender: bool = False,
) -> None:
    """Make dead letters of a run's messages from `start` on. They keep their ids, if any."""
    if not incoming and endpoint.far_handle is not None:
        run = run.part()  # letters are retried by id, and its delivered messages got higher ones
    here = endpoint.service.database
    names = endpoint.service.name, endpoint.far_service
    source: Database | None = here
    to_broker = endpoint.far_broker or endpoint.broker_instance
    if incoming:
        names, to_broker = (names[1], names[0]), here.broker_id
        sender = engine.catalog.find_service(here, endpoint.far_service, endpoint.far_broker)
        source = None if endpoint.link else here if sender is None else sender.database
    keep(
        engine,
        (source or here) if at_sender else here,
        run,
        start,
        endpoint if incoming else None,
        from_database_id=0 if source is None else source.id,
        from_service=names[0],
        to_service=names[1],
        to_broker=to_broker,
        contract=endpoint.contract,
        from_initiator=endpoint.is_initiator != incoming,
        target_group=endpoint.target_group,
        conversation=endpoint.conversation,
        handle=endpoint.handle,
        reason=reason,
        error_code=int(code),
        link=endpoint.link,
        is_one_of_many=not incoming and endpoint.send_sequence > 1,
    )


def keep_unreturned(engine: Engine, notice: Endpoint, run: Run, start: int, note: str) -> None:
    """Messages that were going back to their sender stay here, as the link is gone."""
    details = stored.read_return(run)
    original = run.part()
    original.type, original.headers = details.type, details.headers
    home = notice.service.database
    service = engine.catalog.find_service(home, details.service)
    keep(
        engine,
        home if service is None else service.database,
        original,
        start,
        None,
        from_database_id=0,
        from_service=notice.far_service,
        to_service=details.service,
        to_broker=None,
        contract=notice.contract,
        from_initiator=not notice.is_initiator,
        target_group=notice.target_group,
        conversation=notice.conversation,
        handle=notice.handle,
        reason=details.reason + note,
        error_code=details.code,
        link=notice.link,
        is_one_of_many=False,
    )


def keep(
    engine: Engine,
    database: Database,
    run: Run,
    start: int,
    receiver: Endpoint | None,
    **envelope: Unpack[Envelope],
) -> None:
    """`receiver` is the endpoint that the run had reached, if any."""
    if database.dropped:
        return
    failures = None if receiver is None else receiver.failures
    group, keeps_state = None, False
    if receiver and receiver.alive and receiver.service.database is database:
        group = receiver.group
        is_lone_post = receiver.kind == POST and group.members == 1 and not group.has_state
        keeps_state = group.name is None and not is_lone_post
        if keeps_state:
            groups.count_letters(engine, group.id, len(run.bodies) - start)
    expires_at = engine.now + milliseconds(engine.limits.dead_letter_time)
    header_size = run.size - weigh(run.bodies, 0) if run.headers else 0
    for index in range(start, len(run.bodies)):
        letter_id = run.first + index if run.last else engine.new_number()
        attempts = failures.rollbacks(letter_id) if failures else 0
        letter = DeadLetter(
            id=letter_id,
            database_id=database.id,
            sequence=run.sequence + index,
            type=run.type,
            encoding=run.encoding,
            headers=run.headers,
            body=run.bodies[index],
            enqueued_at=run.time or engine.now,
            dead_at=engine.now,
            attempts=attempts,
            last_failure=failures.reason if failures and attempts else None,
            group_id=None if group is None else group.id,
            group_name=None if group is None else group.name,
            keeps_state=keeps_state,
            **envelope,
        )
        engine.dead_letters.put(letter_id, letter, expires_at, len(letter.body) + header_size)
    database.dead_letters += len(run.bodies) - start
    engine.catalog.changed(database)


def remove(engine: Engine, letter: DeadLetter) -> None:
    engine.dead_letters.delete(letter.id)
    if letter.keeps_state and letter.group_id is not None:
        groups.count_letters(engine, letter.group_id, -1)
    database = engine.catalog.get(Database, letter.database_id)
    if database is not None:
        database.dead_letters -= 1
        engine.catalog.changed(database)
