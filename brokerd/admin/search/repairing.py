"""One slice of a retry or a discard by filter. The client asks for one after another."""

import asyncio
from collections import Counter

from brokerd.admin.search.causes import pattern_of
from brokerd.admin.search.scanning import Search, read_places
from brokerd.admin.search.selection import DEAD, FAILING
from brokerd.engine.internal import RepairSome
from brokerd.engine.state.transaction import Transaction
from brokerd.runtime.executor import Executor
from brokerd_protocol import errors
from brokerd_protocol import operations as ops

_AT_ONCE = 125  # messages in one step


async def repair(executor: Executor, tx: Transaction, op: ops.Repair) -> dict[str, object]:
    """Letters come by id, which is the order of each group. One that dies again has a new id."""
    runtime, instance = executor.runtime, executor.runtime.engine.instance
    before = instance.next_number if op.before is None else op.before
    page = await Search(runtime, tx, op, read_places(op.places, (FAILING, DEAD))).page(op.after)
    chosen = [one for one in page.found if one.is_readable and one.id < before]
    done, skipped, held_back = Counter[str](), Counter[str](), set(op.held_back or ())
    id_ranges: list[int] = []  # of the posts that the letters have become
    woken: list[int] = []
    for start in range(0, len(chosen), _AT_ONCE):
        if tx.database.dropped:
            raise errors.UnknownDatabase(f"The {tx.database} was dropped.")
        some, first = chosen[start : start + _AT_ONCE], instance.next_number
        ids = [(one.id, None if one.place == DEAD else one.dialog) for one in some]
        work = RepairSome(op.action == "retry", op.dry_run, ids, held_back)
        outcomes = runtime.call(executor.run_own, tx, work)
        assert isinstance(outcomes, list)
        for one, outcome in zip(some, outcomes, strict=True):
            if outcome:
                skipped[pattern_of(outcome)] += 1
            elif outcome is not None:
                done[one.place] += 1
                woken += [one.id] * (one.place == FAILING and work.is_retry and not op.dry_run)
        if id_ranges[-1:] == [first]:
            id_ranges[-1] = instance.next_number
        elif instance.next_number > first:
            id_ranges += first, instance.next_number
        await asyncio.sleep(0)
    return page.describe() | {
        "dead": done[DEAD],
        "failing": done[FAILING],
        "skipped": dict(skipped),
        "id_ranges": id_ranges,
        "woken": woken,
        "before": before,
        "held_back": sorted(held_back),
    }
