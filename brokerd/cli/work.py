"""`brokerd work`, and the remedies for stuck transactions: `kill` and `resolve`."""

import importlib
import sys
from contextlib import closing
from pathlib import Path
from typing import Any
from uuid import UUID

import click

from brokerd.cli import workers
from brokerd.cli.common import broker, json_option, target
from brokerd.cli.output import say, show_rows

_WHY_SOME_REMAIN = (
    "This database did not decide these. One that is no orphan belongs to a client that is still "
    "connected. Unless a warning above explains it, an orphan's marker is in another database, or "
    "in a SQL transaction that is still open."
)


@click.command()
@click.argument("names", metavar="MODULE:WORKER...", nargs=-1, required=True)
@click.option("--until-idle", is_flag=True, help="Stop when nothing is ready.")
@click.option("--concurrency", type=click.IntRange(1), help="Set each worker's, in each process.")
@click.option(
    "--processes", type=click.IntRange(1), help="Run this many, and replace one that dies."
)
@click.option("--reload", is_flag=True, help="Restart when a .py file here changes.")
def work(
    names: tuple[str, ...],
    until_idle: bool,
    concurrency: int | None,
    processes: int | None,
    reload: bool,
) -> None:
    """Run Workers until SIGTERM. The current directory is on the import path."""
    for name in names:
        if not all(name.partition(":")):
            raise click.UsageError(f"{name!r} is not MODULE:WORKER, such as shop.billing:worker.")
    if reload and until_idle:
        raise click.UsageError("Pass only one of --reload and --until-idle.")
    job = workers.Job(names, *target(), until_idle, concurrency)
    if processes is None and not reload:
        workers.run(job, workers.load(job))
    elif status := workers.supervise(job, processes or 1, reload):
        sys.exit(status)


@click.command()
@click.argument("transaction", type=click.IntRange(1))
def kill(transaction: int) -> None:
    """Roll back a transaction that `brokerd view transactions` lists."""
    broker().kill(transaction)
    say(f"Transaction {transaction} is rolled back.")


@click.command()
@click.argument("transaction", type=click.UUID, required=False)
@click.option("--commit/--rollback", default=None, help="Decide TRANSACTION by hand.")
@click.option("--postgres", metavar="DSN", help="Decide from this database's markers.")
@click.option(
    "--sqlite",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Decide from this file's markers.",
)
@click.option(
    "--moved",
    is_flag=True,
    help="This restore or replica has replaced the original: roll back what it has no marker for.",
)
@json_option
def resolve(
    transaction: UUID | None,
    commit: bool | None,
    postgres: str | None,
    sqlite: Path | None,
    moved: bool,
    as_json: bool,
) -> None:
    """Settle transactions in doubt, and list those that remain."""
    ways = [way for way in (transaction, postgres, sqlite) if way is not None]
    if len(ways) > 1 or (transaction is None) != (commit is None):
        raise click.UsageError("Give --postgres, --sqlite, or an id with --commit or --rollback.")
    if moved and postgres is None and sqlite is None:
        raise click.UsageError("--moved needs --postgres or --sqlite.")
    connected = broker()
    if transaction is not None and commit is not None:
        connected.resolve(transaction, commit=commit)
    elif ways:
        with closing(_open(postgres, sqlite)) as connection:
            for settled, committed in connected.settle(connection, moved=moved).items():
                click.echo(f"{settled} is {'committed' if committed else 'rolled back'}.", err=True)
    columns = ["id", "database", "prepared_at", "is_orphan", "locks"]
    remaining = connected.view("prepared_transactions")
    show_rows(remaining, as_json, columns, "None is in doubt.")
    if remaining and (postgres or sqlite) and not as_json:
        click.echo(_WHY_SOME_REMAIN, err=True)


def _open(postgres: str | None, sqlite: Path | None) -> Any:
    try:
        library = importlib.import_module("psycopg" if postgres is not None else "sqlite3")
    except ImportError:
        raise click.ClickException("--postgres needs psycopg: pip install psycopg.") from None
    try:
        return library.connect(sqlite if postgres is None else postgres)
    except library.Error as error:
        raise click.ClickException(f"Cannot open the database: {error}") from None


COMMANDS = [work, kill, resolve]
