"""`brokerd outbox`: making, relaying and mending an outbox table."""

import logging
import signal
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import click

from brokerd.cli.common import TIME, broker, json_option, log_to_stderr, options, target
from brokerd.cli.output import printable, say, show_json
from brokerd.outbox.adoption import adopt_moved
from brokerd.outbox.relay import Relay, Stopped
from brokerd.outbox.tables import Postgres, SqlFailed, Sqlite, Table
from brokerd_client import Broker, ConnectionLost, connect, outbox_sql
from brokerd_client.internal import define
from brokerd_protocol.text import counted

log = logging.getLogger("brokerd")

_RECONNECT_TIMEOUT = 1  # the relay then tries again, and logs why it waits

_where = options(
    click.option(
        "--postgres",
        metavar="DSN",
        envvar="BROKERD_OUTBOX_POSTGRES",
        help="The application's database. Default: BROKERD_OUTBOX_POSTGRES.",
    ),
    click.option(
        "--sqlite", type=click.Path(dir_okay=False, path_type=Path), help="Or its SQLite file."
    ),
)


@click.group()
def outbox() -> None:
    """Outboxes: tables that send messages from an application's own transactions."""


@contextmanager
def _open(postgres: str | None, sqlite: Path | None, may_create: bool = False) -> Iterator[Table]:
    source = click.get_current_context().get_parameter_source("postgres")
    if sqlite is not None and source is click.core.ParameterSource.ENVIRONMENT:
        postgres = None
    if (postgres is None) == (sqlite is None):
        raise click.UsageError("Give either --postgres DSN or --sqlite FILE.")
    try:
        table = Postgres(postgres or "") if sqlite is None else Sqlite(sqlite, may_create)
        with closing(table):
            yield table
    except ImportError:
        raise click.ClickException(
            "--postgres needs psycopg: pip install 'psycopg[binary]'."
        ) from None
    except (SqlFailed, Stopped) as error:
        raise click.ClickException(str(error)) from None


@outbox.command()
@_where
@click.option("--print", "only_print", is_flag=True, help="Print the SQL, and run nothing.")
def init(postgres: str | None, sqlite: Path | None, only_print: bool) -> None:
    """Create the outbox's tables, if they are absent. --print alone gives PostgreSQL's SQL."""
    if only_print:
        for statement in outbox_sql("postgresql" if sqlite is None else "sqlite"):
            click.echo(f"{statement};")
        return
    with _open(postgres, sqlite, may_create=True) as table:
        table.create()
        say(f"The outbox's tables are in {table.title}.")


@outbox.command()
@_where
@click.option(
    "--poll", type=TIME, default="20ms", show_default=True, help="The time between looks."
)
@click.option("--until-idle", is_flag=True, help="Stop when no row is pending, or at a failure.")
def run(postgres: str | None, sqlite: Path | None, poll: float, until_idle: bool) -> None:
    """Relay the outbox until SIGTERM. Several relays may run, and they take turns."""
    if not 0 < poll <= 5:
        raise click.UsageError("--poll must be above 0, and at most 5 s.")
    log_to_stderr()
    for number in (signal.SIGTERM, signal.SIGINT):  # it is safe to end a relay at any moment
        signal.signal(number, _end)
    with _open(postgres, sqlite) as table:
        table.state()  # so that a mistake in the address is an error, and not a wait
        with _connect(waits=not until_idle) as connected:
            log.info("Relaying %s.", printable(table.title))
            Relay(connected, table, poll).run(until_idle)


def _end(number: int, frame: object) -> None:
    raise SystemExit(0)


def _connect(waits: bool) -> Broker:
    is_logged = False
    while True:
        try:
            url, database = target()
            return connect(url, database=database, reconnect_timeout=_RECONNECT_TIMEOUT)
        except ConnectionLost as error:
            if not waits:
                raise
            if not is_logged:
                log.warning("%s", error)
            is_logged = True
            time.sleep(0.25)


@outbox.command()
@_where
@json_option
def status(postgres: str | None, sqlite: Path | None, as_json: bool) -> None:
    """Count the pending and the refused rows. It needs no daemon."""
    with _open(postgres, sqlite) as table:
        identity, backlog, refusals = table.state().identity, table.backlog(), table.refusals()
    if as_json:
        listed = [{"id": row, "reason": reason} for row, reason in refusals]
        show_json({"identity": identity, **backlog._asdict(), "refusals": listed})
        return
    oldest = f", the oldest for {backlog.oldest_age:.1f} s" if backlog.pending else ""
    say(
        f"Identity: {identity or 'none, as no relay has run'}",
        f"Pending: {backlog.pending}{oldest}",
        f"Refused: {backlog.refused}",
        *(f"  row {row}: {reason}" for row, reason in refusals),
    )


@outbox.command()
@_where
def retry(postgres: str | None, sqlite: Path | None) -> None:
    """Have the relay try every refused row again."""
    with _open(postgres, sqlite) as table:
        table.clear_refusals()
    say("The refused rows will be tried again.")


@outbox.command()
@_where
@click.option("--moved", is_flag=True, help="This database has replaced the original.")
@click.option("--force", is_flag=True, help="With --moved: accept repeated or lost messages.")
@click.option("--copy", is_flag=True, help="The original lives on, and sends what was pending.")
@click.option("--owner", metavar="USER", help="As an admin: let this broker user relay it.")
def adopt(
    postgres: str | None,
    sqlite: Path | None,
    moved: bool,
    force: bool,
    copy: bool,
    owner: str | None,
) -> None:
    """Let relays go on after a restore, a copy or a change of user."""
    if moved + copy + (owner is not None) != 1 or (force and not moved):
        raise click.UsageError("Give one of --moved, --moved --force, --copy and --owner.")
    with _open(postgres, sqlite) as table:
        state = table.state()
        if state.identity is None:
            raise click.ClickException("No relay has run on this outbox, so any relay may start.")
        if owner is not None:
            define(broker(), "register_outbox", name=state.identity, owner=owner)
            say(f"The outbox now belongs to user {owner!r}.")
        elif copy and state.place == state.here:
            raise click.ClickException(
                "This outbox is where its relay found it, so it is the original or a physical "
                "copy. For a copy: UPDATE brokerd_outbox_state SET place = NULL, and try again."
            )
        elif copy:
            pending = table.backlog().pending
            table.become_copy()
            say(f"The outbox has a new identity. {counted(pending, 'pending row')} marked refused.")
        else:
            adopt_moved(broker(), table, state.identity, force)
            say("The outbox goes on from here. Start its relay.")


@outbox.command()
@click.argument("identity")
def forget(identity: str) -> None:
    """Have the daemon forget an outbox that is gone. `brokerd view outboxes` lists them."""
    define(broker(), "drop_outbox", name=identity)
    say(f"The outbox {identity!r} is forgotten.")


COMMANDS = [outbox]
