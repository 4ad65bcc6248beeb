"""Messages in the form that receives and peeks return: one map per run."""

from brokerd.engine.state.entities import RETAINED, Endpoint, Group, Run
from brokerd.engine.state.transaction import Take, Transaction


def describe_takes(tx: Transaction, takes: list[Take]) -> list[dict[str, object]]:
    described = []
    for take in takes:
        group = tx.overlay.moved.get(take.endpoint, take.endpoint.group)
        described += describe(take.endpoint, group, take.run, take.first, take.last)
    return described


def describe(
    endpoint: Endpoint, group: Group, run: Run, first: int, last: int
) -> list[dict[str, object]]:
    """The run's messages with ids `first` to `last`, cut where their attempts differ."""
    start = first - run.first
    described: dict[str, object] = {
        "id": first,
        "dialog": endpoint.handle,
        "group": group.id,
        "sequence": run.sequence + start,
        "type": run.type,
        "from": endpoint.far_service,
        "to": endpoint.service.name,
        "contract": endpoint.contract,
        "priority": endpoint.priority,
        "time": run.time,
        "bodies": run.bodies[start : start + last - first + 1],
    }
    if group.name is not None:
        described["group_name"] = group.name
    if endpoint.link is not None:
        described["link"] = endpoint.link
    if run.encoding is not None:
        described["encoding"] = run.encoding
    if run.headers:
        described["headers"] = run.headers
    failures = endpoint.failures
    if run.box is not None and run.box.kind == RETAINED:
        described["status"] = "sent" if run.is_sent_copy else "received"
        if run.is_sent_copy:
            described["from"], described["to"] = described["to"], described["from"]
    elif failures is not None:
        reaches = [failures.culprit - 1, *(reach for reach, _ in failures.marks)]
        reach = min((reach for reach in reaches if reach >= first), default=last)
        if reach < last:
            head = describe(endpoint, group, run, first, reach)
            return head + describe(endpoint, group, run, reach + 1, last)
        if rollbacks := failures.rollbacks(first):
            described["attempts"], described["last_failure"] = rollbacks + 1, failures.reason
    return [described]
