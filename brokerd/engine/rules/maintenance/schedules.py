"""Posts the schedules' ticks. A post and its schedule's next time are stored in one batch."""

from datetime import UTC, datetime

from brokerd.engine.core import Engine
from brokerd.engine.cron import Cron
from brokerd.engine.rules.delivery import delivery
from brokerd.engine.rules.dialogs import dialogs, groups
from brokerd.engine.state.entities import POST, Run, weigh, weigh_trace
from brokerd.engine.state.entries import Schedule
from brokerd_protocol import errors

_SLICE = 10_000  # of Cron's effort
_POST_EFFORT = 50
_REST_MS = 1000


def next_due(engine: Engine) -> int:
    """0 if no schedule has a tick to come."""
    first = engine.catalog.due_schedules.at_or_after(0)
    return 0 if first is None else max(first.next_at, engine.schedules_rest_until)


def post_due(engine: Engine) -> None:
    effort = 0
    while effort < _SLICE and 0 < next_due(engine) <= engine.now:
        if engine.disk_is_low or engine.instance.transmitting >= engine.limits.max_transmission:
            engine.schedules_rest_until = engine.now + _REST_MS  # the ticks meanwhile become one
            return
        engine.schedules_rest_until = 0
        schedule = engine.catalog.due_schedules.at_or_after(0)
        assert schedule is not None
        effort += _tick(engine, schedule) + _POST_EFFORT


def _tick(engine: Engine, schedule: Schedule) -> int:
    """Returns the effort of finding the next tick."""
    try:
        cron = Cron(schedule.cron, schedule.timezone)
        tick, following = cron.around(schedule.next_at // 1000, engine.now // 1000)
    except errors.InvalidArgument as error:  # the zones of another machine may differ
        engine.notices.append(f"Stopped {schedule}: {error} Alter it to start it again.")
        engine.catalog.set_next_tick(schedule, 0)
        return 0
    schedule.last_at = tick * 1000
    engine.catalog.set_next_tick(schedule, (following or 0) * 1000)
    headers: dict[str, object] = {"tick": datetime.fromtimestamp(tick, UTC).isoformat()}
    bodies = [schedule.body]
    run = Run(
        schedule.type, schedule.encoding, headers, bodies, weigh(bodies, weigh_trace(headers))
    )
    service = schedule.database.services[schedule.from_service]
    group = groups.fresh(engine, service)
    sender = dialogs.new_endpoint(
        engine, service, group, POST, schedule.to_service, schedule.contract
    )
    delivery.post_now(engine, sender, run)
    return cron.effort + len(schedule.body) // 1000
