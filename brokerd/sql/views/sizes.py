"""How many rows each queue and table holds, in the shape of SQL Server's partitions."""

from typing import Any

from brokerd.engine.state.entries import Database
from brokerd.sql.errors import unsupported
from brokerd.sql.session.session import SqlSession
from brokerd.sql.session.storage import FileTable
from brokerd.sql.views import descriptions
from brokerd.tables.rows import Row

# A queue's table has two indexes, and scripts allow for both.
QUEUE_INDEXES = {1: "queue_clustered_index", 2: "queue_secondary_index"}


def internal_id(queue_id: int) -> int:
    """The id of a queue's internal table, as in SQL Server. It is below every constraint's id."""
    return -200_000_000 - queue_id


async def partitions(
    session: SqlSession, database: Database, queues: list[dict[str, Any]]
) -> list[Row]:
    rows: list[Row] = [
        (internal_id(q["object_id"]), n, 1, q["depth"]) for q in queues for n in QUEUE_INDEXES
    ]
    file = session.service.files.by_database.get(database.id)
    if file is None or not session.may_define(database):
        return rows
    if session.in_function:
        raise unsupported("the views of partitions within a function")
    connection = session.connection
    connection.attach(file.alias, file.path)
    for table in session.catalog(database).of_kind("TABLE"):
        sql = f"SELECT count(*) FROM {FileTable(database, table).sql}"
        ((count,),) = await connection.query(sql, (), None)
        ids = [number for number, _ in descriptions.indexes(table)]
        rows += [(table.id, number, 1, count) for number in (ids if 1 in ids else [0, *ids])]
    return rows
