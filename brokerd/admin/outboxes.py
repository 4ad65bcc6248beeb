"""What the relays' reports say of their outboxes, for `status`, `diagnose` and the metrics."""

from collections.abc import Iterator

from brokerd.engine.state.entries import OutboxTable
from brokerd.runtime.runtime import Runtime
from brokerd_protocol.text import counted

_LATE = 60  # seconds


def silence(runtime: Runtime, outbox: OutboxTable) -> float:
    """Seconds since its last report, or since the daemon started."""
    heard_at = runtime.started_at if outbox.report is None else outbox.report.at
    return max(0, runtime.now() - heard_at) / 1000


def problems(runtime: Runtime) -> Iterator[tuple[str, str]]:
    """Each with its cure."""
    for name, failure in runtime.engine.relay_failures.items():
        yield f"The relay of outbox {name!r} is not running.", failure
    for outbox in runtime.engine.catalog.outboxes:
        report = outbox.report
        if (silent := silence(runtime, outbox)) > _LATE:
            cause = f"No relay of {_title(outbox)} has reported for {silent:.0f} s."
            yield cause, f"Start one. If it is gone for good: brokerd outbox forget {outbox.name}"
        elif report is not None and report.error is not None:
            yield f"The relay of {_title(outbox)} cannot go on.", report.error
        elif report is not None and report.oldest_age > _LATE:
            cause = f"A row of {_title(outbox)} has waited for {report.oldest_age:.0f} s."
            yield cause, "See its relay's log."


def refusals(runtime: Runtime) -> Iterator[tuple[str, str]]:
    for outbox in runtime.engine.catalog.outboxes:
        if outbox.report is not None and outbox.report.refused:
            cause = f"The {_title(outbox)} has {counted(outbox.report.refused, 'refused row')}."
            yield cause, "See `brokerd outbox status`, and then run `brokerd outbox retry`."


def _title(outbox: OutboxTable) -> str:
    return f"outbox {outbox.place or outbox.name!r}"
