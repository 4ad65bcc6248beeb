"""`brokerd cluster`: making a cluster, looking at it, and moving its primary."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from brokerd import settings
from brokerd.cli.common import Parsed, broker, json_option, options, require_cluster_extra, target
from brokerd.cli.output import Row, say, show_json, table_lines
from brokerd.cli.storage import data_option, locked
from brokerd_client import ConnectionLost

if TYPE_CHECKING:
    from brokerd.cluster.postgres import PostgresLog
    from brokerd.cluster.setup import Place

T = TypeVar("T")

_SWITCH_TIMEOUT = 60.0
_COLUMNS = ["name:node", "role", "position", "lag", "version", "address"]
_URL = Parsed("url", settings.postgres_url)

_url_argument = click.argument("url", type=_URL, envvar="BROKERD_CLUSTER")
_url_option = click.option(
    "--cluster",
    "url",
    type=_URL,
    envvar="BROKERD_CLUSTER",
    help="Ask the PostgreSQL at this URL, which works without a primary. Default: ask the primary.",
)
_key_option = partial(
    click.option,
    "--key",
    "--cluster-key",
    type=Parsed("file", settings.file, "file"),
    envvar="BROKERD_CLUSTER_KEY",
    metavar="FILE",
)
_name_option = click.option(
    "--cluster-name",
    "name",
    type=Parsed("name", settings.schema_name),
    envvar="BROKERD_CLUSTER_NAME",
    help="The cluster's schema in PostgreSQL.  [default: brokerd]",
)
_log_options = options(
    _name_option,
    click.option(
        "--cluster-trust-storage",
        "trusts_storage",
        is_flag=True,
        envvar="BROKERD_CLUSTER_TRUST_STORAGE",
        help=settings.FIELDS["cluster_trust_storage"].about,
    ),
)
_names_option = click.option(
    "--tls-names",
    type=Parsed("names", settings.host_names),
    envvar="BROKERD_TLS_NAMES",
    metavar="A,B,...",
    help="Host names for the certificate that all nodes show: theirs, and a load balancer's.",
)


@click.group()
def cluster() -> None:
    """Failover: nodes that act as one daemon, through a log in PostgreSQL."""


@cluster.command()
@_url_argument
@data_option
@_key_option(required=True, help="The key that encrypts the log. It is made if it is absent.")
@_log_options
@_names_option
@click.option("--force", is_flag=True, help="Replace the cluster's log, and all that it holds.")
def init(
    url: str,
    data: Path,
    key: Path,
    name: str | None,
    trusts_storage: bool,
    tls_names: tuple[str, ...] | None,
    force: bool,
) -> None:
    """Make a cluster at PostgreSQL's URL from a stopped daemon's directory, or an empty one."""
    data = data.expanduser().absolute()
    with _cluster_errors(), locked(data):
        from brokerd.cluster import setup

        place = _place(url, name, trusts_storage)
        size = asyncio.run(setup.initialise(place, data, key, tls_names or (), force))
    flags = f" --cluster-name {name}" * bool(name) + " --cluster-trust-storage" * trusts_storage
    say(
        f"Made the cluster {place.name!r} from {data} ({size / 1e6:,.1f} MB).",
        f"Copy {key} to each machine, and keep a copy safe: without it the log cannot be read.",
        f"Then start each node with `brokerd serve --cluster URL --cluster-key {key}{flags}`.",
    )


@cluster.command()
@_url_option
@_name_option
@json_option
def status(url: str | None, name: str | None, as_json: bool) -> None:
    """Show the nodes. Exits with 1 when there is no primary."""
    report = _reporter(_unless_daemon_is_named(url), name)()
    if as_json:
        show_json(report)
    else:
        primary = f"The primary is {report['primary']}." if report["primary"] else "No node serves."
        rows = [row | {"lag": f"{row['lag']:.1f}s"} for row in report["nodes"]]
        say(
            f"Cluster {report['name']}. {primary} The log keeps {report['log_size'] / 1e6:,.1f} MB."
        )
        say(*[f"halted: {report.get('halted')}"] * bool(report.get("halted")))
        say(*(f"problem: {row['name']}: {row['problem']}" for row in rows if row["problem"]))
        say(*["", *table_lines(rows, _COLUMNS)] if rows else ())
    if not report["primary"]:
        click.get_current_context().exit(1)


@cluster.command()
@click.argument("node")
@_url_option
@_name_option
def switch(node: str, url: str | None, name: str | None) -> None:
    """Have the primary finish its commits and hand over to NODE. Waits until NODE serves."""
    url = _unless_daemon_is_named(url)
    report = _reporter(url, name)
    if url is None:
        broker().switch_primary(node)
    else:
        _with_log(url, name, partial(_name_successor, node))
    deadline = time.monotonic() + _SWITCH_TIMEOUT
    while (primary := _primary_of(report)) != node:
        if time.monotonic() > deadline:
            now = f"The primary is {primary}." if primary else "No node serves."
            raise click.ClickException(f"{node} has not taken over. {now} See its log.")
        time.sleep(0.1)
    say(f"The primary is {node}.")


@cluster.command()
@click.argument("url", type=_URL, envvar="BROKERD_CLUSTER", required=False)
@data_option
@_key_option(help="The cluster's key.")
@_log_options
@click.option("--force", is_flag=True, help="PostgreSQL is lost: go on with what the files have.")
def leave(
    url: str | None,
    data: Path,
    key: Path | None,
    name: str | None,
    trusts_storage: bool,
    force: bool,
) -> None:
    """End the cluster, and make a node's directory a single daemon's. Stop all nodes first."""
    data = data.expanduser().absolute()
    with _cluster_errors():
        from brokerd.cluster import setup

        setup.member_of(data)  # or taking the lock would make the directory
        with locked(data):
            if force:
                setup.release(data, may_be_behind=True)
            elif url is None or key is None:
                raise click.UsageError("It needs PostgreSQL's URL and --key to catch up first.")
            else:
                asyncio.run(setup.leave(_place(url, name, trusts_storage), data, key))
    say(f"{data} is a single daemon's now. Start it with `brokerd serve --data {data}`.")
    say(*["It may lack the last commits. Never start the other nodes again."] * force)


@cluster.command()
@_url_argument
@_key_option(required=True, help="The cluster's key.")
@_log_options
@click.option("--admin-secret", is_flag=True, help="Give the user admin a new secret.")
@click.option("--certificate", is_flag=True, help="Make a new certificate for clients' TLS.")
@_names_option
def rotate(
    url: str,
    key: Path,
    name: str | None,
    trusts_storage: bool,
    admin_secret: bool,
    certificate: bool,
    tls_names: tuple[str, ...] | None,
) -> None:
    """Replace a secret that all nodes share. The primary then hands over, as in a switch."""
    if not (admin_secret or certificate):
        raise click.UsageError("Pass --admin-secret, --certificate or both.")
    if _is_flag("tls_names") and not certificate:
        raise click.UsageError("--tls-names needs --certificate.")
    with _cluster_errors():
        from brokerd.cluster import setup

        names = (tls_names or ()) if certificate else None
        asyncio.run(setup.rotate(_place(url, name, trusts_storage), key, admin_secret, names))
    say("Replaced. Within seconds each running node has the new admin.url in its directory.")
    say(
        *["Clients need the new fingerprint from it, and drivers the new server.crt."] * certificate
    )


def _place(url: str, name: str | None, trusts_storage: bool) -> Place:
    from brokerd.cluster.setup import Place

    return Place(url, name or str(settings.FIELDS["cluster_name"].shown), trusts_storage)


def _with_log(url: str, name: str | None, work: Callable[[PostgresLog], Awaitable[T]]) -> T:
    """For what stores no data, and so need not ask how durable the server is."""

    async def run() -> T:
        async with _place(url, name, trusts_storage=True).open() as log:
            return await work(log)

    with _cluster_errors():
        return asyncio.run(run())


def _unless_daemon_is_named(url: str | None) -> str | None:
    """--url and --data beat the variable BROKERD_CLUSTER."""
    if url is None or target().url is None:
        return url
    if _is_flag("url"):
        raise click.UsageError("--cluster asks PostgreSQL, so it cannot go with --url or --data.")
    return None


def _is_flag(name: str) -> bool:
    source = click.get_current_context().get_parameter_source(name)
    return source is click.core.ParameterSource.COMMANDLINE


def _reporter(url: str | None, name: str | None) -> Callable[[], Row]:
    if url is not None:
        return lambda: _with_log(url, name, _survey) | {"name": _place(url, name, True).name}
    if _is_flag("name"):
        raise click.UsageError("--cluster-name needs --cluster.")
    try:
        connected = broker()
    except ConnectionLost as error:
        raise ConnectionLost(f"{error} To ask PostgreSQL instead, pass --cluster URL.") from None

    def ask() -> Row:
        if (report := connected.status().get("cluster")) is None:
            raise click.ClickException("This is a single daemon, not a cluster. Check --url.")
        return dict(report)

    return ask


def _primary_of(report: Callable[[], Row]) -> object:
    try:
        return report()["primary"]
    except ConnectionLost:
        return None


async def _survey(log: PostgresLog) -> Row:
    from brokerd.cluster import roster

    overview = await log.survey(None)
    nodes = roster.nodes_of(overview, None)
    return {
        "primary": roster.primary_of(overview),
        "halted": overview.halted,
        "log_size": overview.size,
        "nodes": [node._asdict() for node in nodes],
    }


async def _name_successor(node: str, log: PostgresLog) -> None:
    from brokerd.cluster import roster

    overview = await log.survey(None)
    roster.check_successor(roster.nodes_of(overview, None), node)
    if roster.primary_of(overview) is None:
        raise click.ClickException("There is no primary to hand over. See `cluster status`.")
    await log.name_successor(overview.head.epoch, node)


@contextmanager
def _cluster_errors() -> Iterator[None]:
    require_cluster_extra()
    from brokerd.cluster.errors import ClusterError, Outdated, Unavailable
    from brokerd.runtime.replication import Deposed
    from brokerd.security.certificate import CertificateError

    try:
        yield
    except (ClusterError, Unavailable, Outdated, CertificateError) as error:
        raise click.ClickException(str(error)) from None
    except Deposed as error:
        raise click.ClickException(f"It could not keep the log: {error}. Try again.") from None


COMMANDS = [cluster]
