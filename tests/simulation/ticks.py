"""A schedule that fires each second, in a database that no operator touches."""

from simulation import machines
from simulation.history import Broken
from simulation.work import insist

_NAME = "clock"


async def define(machine, admin):
    await admin.create_database(_NAME)
    async with await machines.connect(machine, _NAME) as broker:
        await broker.create_service(_NAME)
        await broker.create_schedule(_NAME, "* * * * * *", _NAME, _NAME)


async def check(machine, admin):
    """No tick came twice or went missing at the end. Returns how many there were."""
    async with await machines.connect(machine, _NAME) as broker:
        await insist(broker.alter_schedule, _NAME, cron="0 0 29 2 *")
        (schedule,) = await insist(broker.view, "schedules")
        ticks = [m.headers["tick"] for m in await insist(broker.peek, _NAME, top=100_000)]
    await insist(admin.drop_database, _NAME)
    if ticks != sorted(set(ticks)):
        raise Broken(f"a tick was posted several times: {ticks}")
    if schedule["last_time"] and ticks[-1:] != [schedule["last_time"].isoformat()]:
        raise Broken("a schedule's last tick vanished")
    return len(ticks)
