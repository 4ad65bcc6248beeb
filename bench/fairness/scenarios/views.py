"""Cases that read a view whole, by pages and in T-SQL."""

from collections.abc import Iterable, Iterator

from bench.fairness.model import Case, Rig, Step, script
from bench.fairness.wire import op
from brokerd.admin.views import VIEWS
from brokerd.sql.views import SOURCES

OF_MESSAGES = """conversation_endpoints conversation_groups transmission_queue dead_letters
    failing_messages partitions dm_db_partition_stats""".split()
OF_CLIENTS = """transactions prepared_transactions dm_broker_connections
    dm_broker_activated_tasks""".split()
OF_DEFINITIONS = [name for name in VIEWS | SOURCES if name not in OF_MESSAGES + OF_CLIENTS]


def cases(names: Iterable[str]) -> Iterator[Case]:
    for name in names:
        if name in VIEWS:
            yield Case(f"view:{name}", paging(name), only_reads=True)
        if name in SOURCES:
            text = f"SELECT * FROM {name if '.' in name else f'sys.{name}'}"
            yield Case(f"sys:{name}", script(text), only_reads=True)


def paging(name: str, **where: object) -> Step:
    return lambda rig: rows(rig, name, **where)


def rows(rig: Rig, name: str, **where: object) -> list[dict[str, object]]:
    found, after = list[dict[str, object]](), b""
    while after is not None:
        page = rig.wire.ask(op("view", name=name, where=where, after=after))
        found += (dict(zip(page["columns"], row, strict=True)) for row in page["rows"])
        after = page["after"]
    return found
