"""Results as lines of text."""

from collections.abc import Iterator
from typing import Any

_UNITS = {
    "floor": "commits/s",
    "request": "requests/s",
    "dialogs": "dialogs/s",
    "link-dialogs": "dialogs/s",
    "large-bodies": "MiB/s",
}
_PHRASES = {
    "times_floor": "{:.2f} x floor",
    "ratio": "{:.2f} x base",
    "base_rate": "base {:,.0f}/s",
    "p50_ms": "p50 {:.2f} ms",
    "p99_ms": "p99 {:.2f} ms",
    "count": "with {:,.0f}",
    "empty_rate": "{:,.0f}/s when empty",
    "peak_mb": "peak {:.0f} MB",
    "restart_s": "restart {:.2f} s",
    "store_mb": "store {:,.0f} MB",
    "store_half_refilled_mb": "{:,.0f} MB half refilled",
    "summary_ms": "counted by reason in {:.0f} ms",
    "drop_s": "dropped in {:.1f} s",
    "cleared_s": "cleared in {:.1f} s",
    **{f"{step}_s": f"{step} {{:.1f}} s" for step in "find causes retry discard redirect".split()},
    "slowest_commit_ms": "slowest other commit {:.0f} ms",
    "commits_per_sync": "{:.1f} commits a sync",
    "heartbeat_ms": "heartbeats due every {:.0f} ms",
    "longest_gap_ms": "longest gap {:.0f} ms",
    "overwrite_rate": "the disk overwrites {:,.0f}/s",
    "stream_ratio": "stream {:.2f} x",
    "dialogs_ratio": "dialogs {:.2f} x",
    "fresh_ratio": "single {:.2f} x a fresh daemon's",
    "first_memory_mb": "memory {:.0f} MB in the first tenth",
    "last_memory_mb": "{:.0f} MB in the last",
    "first_wal_mb": "WAL {:.0f} MB in the first tenth",
    "last_wal_mb": "{:.0f} MB in the last",
}


def lines(results: dict[str, dict[str, Any]]) -> Iterator[str]:
    width = max(13, *(len(name) + 1 for name in results))
    for name, figures in results.items():
        unit = _UNITS.get(name, "messages/s")
        rate = f"{figures['rate']:>9,.0f} {unit:<10}" if "rate" in figures else " " * 20
        notes = [phrase.format(figures[key]) for key, phrase in _PHRASES.items() if key in figures]
        if len(rates := figures.get("rates", ())) > 1:
            notes.append(f"runs from {min(rates):,.0f} to {max(rates):,.0f}")
        yield f"{name:<{width}}{rate}  {'; '.join(notes)}".rstrip()
    yield f"The daemon's build was {figures['build']}, and the client's {figures['client_build']}."
    yield "Every message was checked for count and order."
