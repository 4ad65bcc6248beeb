"""Subscribing to a query, when a driver asks for a notification with its request."""

import re
from dataclasses import replace

from brokerd.engine.internal import EndSubscriptions, SubscribeToQuery
from brokerd.engine.state.entries import Database
from brokerd.engine.state.subscriptions import Occasion
from brokerd.sql.catalog import Stored
from brokerd.sql.compile import aggregates
from brokerd.sql.errors import Ends, SqlError
from brokerd.sql.interpreter import builtins, calls, resolver
from brokerd.sql.session.frame import Frame
from brokerd.sql.session.output import NotificationRequest
from brokerd.sql.statements import broker_objects
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax import tree
from brokerd.sql.syntax.settings import READ_UNCOMMITTED

_DEFAULT_TIMEOUT = 5 * 24 * 3600  # seconds, as in SQL Server
_LONGEST_MESSAGE, _LONGEST_OPTIONS = 2000, 2000
_OPTION = re.compile(r"""\s*+([a-z ]++)=\s*+(?:"((?:[^"]|"")*+)"\s*+|([^;]*+))(?:;|$)""", re.I)
_UNFIT = Occasion("statement", "invalid", "subscribe")
_UNFIT_ISOLATION = Occasion("statement", "isolation", "subscribe")


async def subscribe(frame: Frame, read: st.Read, request: NotificationRequest) -> None:
    """This comes before the query runs, so that no change falls between the two."""
    session = frame.session
    op, found = _operation(frame, request), _tables(frame, read)
    if session.settings.isolation == READ_UNCOMMITTED:
        await session.perform(replace(op, refusal=_UNFIT_ISOLATION))
    elif found is None:
        await session.perform(replace(op, refusal=_UNFIT))
    else:
        database, tables = found
        for table in tables:
            calls.permit(frame, database, table, "SELECT")
        await session.perform(replace(op, tables=tuple(sorted(t.id for t in tables))), database)


async def kill(frame: Frame, statement: st.KillSubscriptions) -> None:
    await frame.session.perform(EndSubscriptions(statement.number))


def _operation(frame: Frame, request: NotificationRequest) -> SubscribeToQuery:
    session, text, options = frame.session, request.options.strip(), dict[str, str]()
    at = 0
    while len(text) <= _LONGEST_OPTIONS and (option := _OPTION.match(text, at)):
        value = option[3].strip() if option[2] is None else option[2].replace('""', '"')
        options[" ".join(option[1].lower().split())], at = value, option.end()
    service, instance = options.pop("service", ""), options.pop("broker instance", None)
    local = options.pop("local database", None)
    if options or at < len(text) or not service or len(request.message) > _LONGEST_MESSAGE:
        said = (
            "A query notification needs the options service=NAME, with local database=NAME or "
            f"broker instance=GUID if wanted, and a message of up to {_LONGEST_MESSAGE} characters."
        )
        raise SqlError(9241, said, Ends.BATCH)
    broker = None
    if instance is not None:
        broker = broker_objects.broker_instance(session.database, instance)
    elif local is not None:
        broker = session.find_database(local).broker_id
    timeout = _DEFAULT_TIMEOUT if request.timeout is None else min(request.timeout, 2**31 - 1)
    return SubscribeToQuery(service, broker, request.message, timeout)


def _tables(frame: Frame, read: st.Read) -> tuple[Database, list[Stored]] | None:
    """The tables that the query reads, or None if SQL Server would not watch it."""
    query, select = read.query, read.query.body
    if not isinstance(select, tree.Select) or read.prefix.tables or query.shape or query.offset:
        return None
    if select.distinct or select.top or select.having or not _is_plain(query, bool(select.groups)):
        return None
    tables, database = [], frame.session.database
    for source in tree.walk(select.source, tree.Source):
        if isinstance(source, tree.Join) and source.kind in ("INNER", "CROSS"):
            continue
        if not isinstance(source, tree.Table) or not source.name.schema or source.name.database:
            return None
        _, stored = resolver.find(frame.session, source.name)
        if stored is None or stored.kind != "TABLE" or stored in tables:
            return None
        tables.append(stored)
    return (database, tables) if tables else None


def _is_plain(query: tree.Query, is_grouped: bool) -> bool:
    for part in tree.walk(query, object):
        if isinstance(part, tree.Star | tree.Query) and part is not query:
            return False
        if isinstance(part, tree.Call) and (part.window or part.name in builtins.BUILTINS):
            return False
        is_aggregate = isinstance(part, tree.Call) and part.name in aggregates.NAMES
        if is_aggregate and not (is_grouped and getattr(part, "name", "") in ("SUM", "COUNT_BIG")):
            return False
    return True
