"""`export` and `apply`."""

from collections.abc import Iterator
from pathlib import Path

import click

from brokerd.cli.common import broker, json_option, target
from brokerd.cli.output import say, show_json
from brokerd.manifest import checking, kinds, planning, writing
from brokerd.manifest.planning import ALTER, CREATE, DROP, KEEP, Change
from brokerd.manifest.reading import File, Mistake
from brokerd.settings import SettingError
from brokerd_client import Broker, BrokerError, address
from brokerd_protocol.text import counted

_SIGNS = {CREATE: "+", ALTER: "~", DROP: "-", KEEP: "?"}


class _Daemon:
    """The daemon's databases, and a connection to each one that is used."""

    def __init__(self) -> None:
        url, database = target()
        self.home = broker()
        self.databases = {row["name"]: row for row in self.home.view("databases")}
        self.own = self.find(database or address.locate(url).database)
        self._connections = {self.own: self.home}

    def find(self, name: str) -> str:
        """The daemon's own spelling, since a database is found in any letter case."""
        alike = [known for known in self.databases if known.casefold() == name.casefold()]
        return alike[0] if len(alike) == 1 else name

    def connection(self, name: str) -> Broker:
        if name not in self._connections:
            self._connections[name] = broker(name)
        return self._connections[name]

    def definitions(self, name: str) -> kinds.Definitions:
        if name not in self.databases:
            return kinds.of_new_database(self.definitions(self.own).built_in)
        return kinds.fetch(self.connection(name), self.databases[name])


@click.command()
@click.option("--all", "everything", is_flag=True, help="Every database, each under its name.")
def export(everything: bool) -> None:
    """Print the database's definitions as TOML, for `apply`. Users and links are left out."""
    daemon = _Daemon()
    names = sorted(daemon.databases) if everything else [daemon.own]
    found = {name if everything else None: daemon.definitions(name) for name in names}
    click.echo(writing.document(found).encode(), nl=False)  # TOML is UTF-8 in any locale


@click.command()
@click.argument("path", metavar="FILE", type=click.Path(path_type=Path))
@click.option("--dry-run", is_flag=True, help="Show the difference, and change nothing.")
@click.option(
    "--drop",
    is_flag=True,
    help="Also drop what the file lacks, but for databases and links' routes.",
)
@json_option
def apply(path: Path, dry_run: bool, drop: bool, as_json: bool) -> None:
    """Create and alter definitions until they agree with a TOML file."""
    try:
        file = File(path)
        written = file.databases()
        daemon = _Daemon()
        plans = dict(_plans(daemon, written, drop))
    except SettingError as error:
        raise click.ClickException(str(error)) from None
    except Mistake as mistake:
        raise click.ClickException(file.explain(mistake)) from None
    done = kept = 0
    for database, changes in plans.items():
        if changes and not as_json and list(plans) != [daemon.own]:
            say(f"In database {database!r}:")
        for change in changes:
            if not dry_run:
                _carry_out(daemon, database, change, done)
            done, kept = done + (change.action != KEEP), kept + (change.action == KEEP)
            if not as_json:
                say(f"{_SIGNS[change.action]} {change.action} {change.subject}")
                say(*(f"    {detail}" for detail in change.details))
    if as_json:
        rows = [
            {"database": database, "action": c.action, "subject": c.subject, "details": c.details}
            for database, changes in plans.items()
            for c in changes
        ]
        show_json({"dry_run": dry_run, "changes": rows})
        return
    verb = "Would make" if dry_run else "Made"
    say(f"{verb} {counted(done, 'change')}." if done else "Nothing to change.")
    if kept:
        say(f"The file lacks {counted(kept, 'definition')}, which only --drop removes.")


def _plans(
    daemon: _Daemon, written: dict[str | None, kinds.Definitions], drop: bool
) -> Iterator[tuple[str, list[Change]]]:
    seen = set()
    for key, definitions in written.items():
        name = daemon.own if key is None else daemon.find(key)
        scope = () if key is None else ("databases", key)
        if name.casefold() in seen:
            raise Mistake(scope, f"database {name!r} is described twice. Merge the two")
        seen.add(name.casefold())
        current = daemon.definitions(name)
        wanted = checking.complete(definitions, current)
        uses_links = any(topic["linked_subscribers"] for topic in wanted.objects["topics"].values())
        links = [row["name"] for row in daemon.home.view("links")] if uses_links else []
        checking.check(scope, wanted, current, links, drop)
        first = [] if name in daemon.databases else [Change(CREATE, f"database {name!r}", [], [])]
        yield name, first + planning.plan(name, wanted, current, drop)


def _carry_out(daemon: _Daemon, database: str, change: Change, done: int) -> None:
    try:
        if change.action == CREATE and not change.calls:  # a new database, which has no connection
            daemon.home.create_database(database)
        for call in change.calls:
            call(daemon.connection(database))
    except BrokerError as error:
        raise click.ClickException(
            f"Cannot {change.action} {change.subject}: {error} (error {error.number}) Stopped "
            f"after {counted(done, 'change')}; fix this, and apply the file again."
        ) from None


COMMANDS = [export, apply]
