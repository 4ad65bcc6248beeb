"""Each queue's figures, for `status` and the metrics."""

from collections import Counter
from typing import Any

from brokerd.admin.slices import in_slices
from brokerd.engine.state.entries import Queue
from brokerd.runtime.runtime import Runtime


async def of_queues(runtime: Runtime, queues: list[Queue]) -> list[dict[str, Any]]:
    engine, rows, now = runtime.engine, runtime.store.rows, runtime.now()
    failing = rows.failing_groups()
    parked = rows.parked_groups() if failing else {}
    busy = Counter(
        queue
        for tx in set(engine.locks.holders.values())
        for queue in {endpoint.service.queue for endpoint in tx.overlay.cursors}
    )

    async def oldest_age(queue: Queue) -> float | None:
        occupied = (service for service in queue.services if service.messages)
        arrivals = [rows.oldest_arrival(service.id) async for service in in_slices(occupied)]
        oldest = min((time for time in arrivals if time is not None), default=None)
        return None if oldest is None else max(0, now - oldest) / 1000

    return [
        {
            "name": queue.name,
            "enabled": queue.enabled,
            "depth": queue.depth,
            "oldest_age": await oldest_age(queue) if queue.depth else None,
            "enqueued": queue.enqueued,
            "received": queue.received,
            "readers": len(engine.waits.watchers.get(queue, ())),
            "busy_readers": busy[queue],
            "failing_groups": sum(failing.get(service.id, 0) for service in queue.services),
            "parked_groups": sum(parked.get(service.id, 0) for service in queue.services),
        }
        async for queue in in_slices(queues)
    ]
