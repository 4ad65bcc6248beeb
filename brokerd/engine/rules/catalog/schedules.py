"""Defining schedules. rules/maintenance/schedules.py posts their ticks."""

from dataclasses import fields, replace

from brokerd.engine.core import Engine
from brokerd.engine.cron import Cron
from brokerd.engine.rules.arguments import check_name
from brokerd.engine.rules.catalog.definitions import Options, define, exists, passed, update
from brokerd.engine.rules.dialogs import dialogs
from brokerd.engine.state.entities import RUN_SIZE
from brokerd.engine.state.entries import Schedule
from brokerd.engine.state.transaction import Transaction
from brokerd_protocol import errors
from brokerd_protocol import operations as ops

_SETTINGS = [field.name for field in fields(ops.ScheduleOptions) if field.name != "name"]


def create_schedule(engine: Engine, tx: Transaction, op: ops.CreateSchedule) -> None:
    if None in (op.cron, op.from_service, op.to_service):
        raise errors.InvalidArgument("A schedule needs 'cron', 'from_service' and 'to_service'.")
    wanted = _settings(op)
    if not exists(engine, tx.database.schedules, op.name, wanted):
        schedule = Schedule(name=op.name, **wanted)
        schedule.next_at = _first_tick(engine, tx, schedule)
        define(engine, tx.database, schedule)


def alter_schedule(engine: Engine, tx: Transaction, op: ops.AlterSchedule) -> None:
    """A tick that is due stays due, unless the times change."""
    schedule, changes = tx.database.schedules.need(op.name), _settings(op)
    altered = replace(schedule, **changes)
    first = _first_tick(engine, tx, altered)
    has_new_times = altered.cron != schedule.cron or altered.timezone != schedule.timezone
    if has_new_times or not schedule.next_at:
        engine.catalog.set_next_tick(schedule, first)
    update(engine, schedule, changes)


def drop_schedule(engine: Engine, tx: Transaction, op: ops.DropSchedule) -> None:
    engine.catalog.remove(tx.database.schedules.need(op.name))


def _settings(op: ops.ScheduleOptions) -> Options:
    if op.body is None and op.encoding is not None:
        raise errors.InvalidArgument("'encoding' goes only with 'body'.")
    encoding = {} if op.body is None else {"encoding": op.encoding if op.body else None}
    return passed(op, *_SETTINGS) | encoding


def _first_tick(engine: Engine, tx: Transaction, schedule: Schedule) -> int:
    """It refuses a schedule whose message could not be posted."""
    dialogs.need_sender(tx.database, schedule.from_service)
    check_name(engine, "to_service", schedule.to_service, remote=True)
    dialogs.check_type(engine, tx.database, schedule.contract, True, schedule.type)
    if len(schedule.body) > (most := min(RUN_SIZE, engine.limits.max_body)):
        raise errors.InvalidArgument(
            f"'body' has {len(schedule.body)} bytes; a schedule's has at most {most}."
        )
    after = max(engine.now, schedule.last_at) // 1000  # the clock may have been set back
    return Cron(schedule.cron, schedule.timezone).first_after(after) * 1000
