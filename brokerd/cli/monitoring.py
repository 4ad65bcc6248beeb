"""`status`, and `top`, which shows the same figures live."""

import os
import sys
import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from brokerd.cli.common import TIME, broker, clean_up_on_sigterm, json_option
from brokerd.cli.output import Row, displayable, say, show_json, table_lines
from brokerd_client import Broker, ConnectionLost

if TYPE_CHECKING:
    from prompt_toolkit.input import Input

# The first line and each table's heading are bold. `_summary` writes the two labels.
_STYLES = {r"(\A|\n\n).*": "bold", r"\nproblem: .*": "red", r"\nwarning: .*": "yellow"}
_QUEUE = ["name:queue", "depth", "oldest"]
_READERS = ["readers:waiting readers", "busy_readers:busy", "failing_groups:failing", "enabled"]
_LINK = ["name:link", "state", "backlog"]
_TRANSACTION = "id:transaction user client state held blocked_by locks".split()
_LOCKS_SHOWN = 2
_SHORTEST_INTERVAL = 0.1
_KEY_POLL = 0.05
_FEWEST_ROWS = 3
_NAME_WIDTH = 24


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show health, queues and links. Exits with 1 when the daemon is unhealthy or away."""
    report = broker().status()
    if as_json:
        show_json(report)
    else:
        lines = _summary(report)
        lines += _table(_queues(report), [*_QUEUE, "enqueued", "received", *_READERS])
        lines += _table(report["services"], ["name:service", "dialogs", "half_closed"])
        lines += _table(report["links"], _LINK)
        say(*lines)
    if not report["healthy"]:
        click.get_current_context().exit(1)


@click.command()
@click.option("--interval", type=TIME, default="1s", show_default=True, help="Between updates.")
@click.option("--once", is_flag=True, help="Print one update and exit, as it does in a pipe.")
def top(interval: float, once: bool) -> None:
    """Watch queues, rates, links and locks live. Press q to leave."""
    if interval < _SHORTEST_INTERVAL:
        raise click.UsageError(f"--interval must be at least {_SHORTEST_INTERVAL} s.")
    connected = broker()
    before = connected.status()
    if once or not (sys.stdout.isatty() and sys.stdin.isatty()) or os.getenv("TERM") == "dumb":
        time.sleep(interval)  # a rate needs two readings
        say(*_frame(connected.status(), before, _locks(connected), None))
    else:
        clean_up_on_sigterm()
        _show_live(connected, before, interval)


def _show_live(connected: Broker, before: Row, interval: float) -> None:
    from prompt_toolkit.input import create_input
    from rich.live import Live
    from rich.text import Text

    keyboard = create_input()
    with Live(screen=True, auto_refresh=False) as live:
        while True:
            try:
                report, height = connected.status(), live.console.height - 1
                lines, before = _frame(report, before, _locks(connected), height), report
            except ConnectionLost as error:
                lines = [f"The daemon is away. Still trying. {error}"]
            screen = Text("\n".join(map(displayable, lines)), no_wrap=True, overflow="crop")
            for pattern, style in _STYLES.items():
                screen.highlight_regex(pattern, style)
            live.update(screen, refresh=True)
            if _is_quit_pressed(keyboard, interval):
                return


def _is_quit_pressed(keyboard: "Input", within: float) -> bool:
    until = time.monotonic() + within
    with keyboard.raw_mode():  # only while waiting, so Ctrl-C can interrupt a call to the daemon
        while (left := until - time.monotonic()) > 0:
            keys = {press.data.lower() for press in keyboard.read_keys()}
            if "\x03" in keys:
                raise KeyboardInterrupt
            if "q" in keys or keyboard.closed:
                return True
            time.sleep(min(left, _KEY_POLL))
    return False


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    seconds = max(0, seconds)  # the daemon's clock may be ahead of this one
    minutes, hours, days = int(seconds // 60), int(seconds // 3600), int(seconds // 86400)
    if hours:
        return f"{days}d{hours % 24:02}h" if days else f"{hours}h{minutes % 60:02}m"
    return f"{minutes}m{int(seconds % 60):02}s" if minutes else f"{seconds:.1f}s"


def _summary(report: Row, most: int | None = None) -> list[str]:
    notes = [f"problem: {problem}" for problem in report["problems"]]
    notes += [f"warning: {warning}" for warning in report["warnings"]]
    if most is not None and len(notes) > most:
        notes[most - 1 :] = [f"... and {len(notes) - most + 1} more: see `brokerd status`."]
    health = "healthy" if report["healthy"] else "UNHEALTHY"
    build = report.get("build", "pure")  # the first release has no other
    return [
        f"brokerd {report['version']} is {health}. Up {_duration(report['uptime'])}; database "
        f"{report['database']!r}; {report['transmission_queue']} in the transmission queue; "
        f"{build} build.",
        *notes,
    ]


def _queues(report: Row) -> list[Row]:
    return [queue | {"oldest": _duration(queue["oldest_age"])} for queue in report["queues"]]


def _table(rows: list[Row], columns: list[str], most: int | None = None) -> list[str]:
    if not rows:
        return []
    if most is None or len(rows) <= most:
        return ["", *table_lines(rows, columns)]
    return ["", *table_lines(rows[: most - 1], columns), f"... and {len(rows) - most + 1} more"]


def _locks(connected: Broker) -> list[Row]:
    """The transactions that hold or want locks, the longest holder first."""
    now = datetime.now(UTC)
    rows = sorted(connected.view("transactions"), key=lambda row: row["locked_since"] or now)
    for row in rows:
        row["held"] = _duration(row["locked_since"] and (now - row["locked_since"]).total_seconds())
        if len(row["locks"]) > _LOCKS_SHOWN:
            row["locks"][_LOCKS_SHOWN:] = ["..."]
    return rows


def _frame(report: Row, before: Row, locks: list[Row], height: int | None) -> list[str]:
    """The deepest and busiest queues come first, and get the room that the rest leaves."""
    elapsed = report["uptime"] - before["uptime"]  # below 0 after a restart
    earlier = {queue["name"]: queue for queue in before["queues"]}

    def rate(queue: Row, counter: str) -> float:
        change = queue[counter] - earlier.get(queue["name"], queue)[counter]
        return round(max(0, change) / elapsed, 1) if elapsed > 0 else 0.0

    queues: list[Row] = [
        q | {"in": rate(q, "enqueued"), "out": rate(q, "received")} for q in _queues(report)
    ]
    queues.sort(key=lambda queue: (-queue["depth"], -queue["in"], queue["name"]))
    for queue in queues if height else ():  # on a screen, a long name would push the figures off
        if len(queue["name"]) > _NAME_WIDTH:
            queue["name"] = "..." + queue["name"][3 - _NAME_WIDTH :]
    share = height and max(_FEWEST_ROWS, height // 6)
    head = _summary(report, share)
    foot = _table(report["links"], _LINK, share) + _table(locks, _TRANSACTION, share)
    if locks:
        foot.append("`brokerd kill ID` rolls a transaction back and frees its locks.")
    room = height and max(_FEWEST_ROWS, height - len(head) - len(foot) - 2)
    return head + _table(queues, [*_QUEUE, "in:in/s", "out:out/s", *_READERS], room) + foot


COMMANDS = [status, top]
