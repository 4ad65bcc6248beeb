"""What T-SQL does, stores and sends depends on no spelling of a name and no wording of an error."""

import errno
import json
import sqlite3
from contextlib import closing

import pytest

from brokerd.sql import catalog
from brokerd.sql.errors import UNSUPPORTED
from brokerd.sql.session import failures
from brokerd.sql.statements.compilers import COMPILERS
from brokerd.sql.syntax import statements
from brokerd.sql.syntax.tree import Name
from brokerd.sql.values.types import INT
from brokerd.sqlite import pages
from brokerd.tables.files import TablesError
from brokerd_client import DaemonBusy, InternalError, connect
from support.sql_scripts import output, script, tsql


@pytest.fixture
def broker(daemon):
    with connect(daemon.url) as broker:
        broker.create_service("shop")
        broker.create_service("billing")
        yield broker


def test_a_label_is_a_label_however_it_is_spelled(broker):
    for label in ("a", "_1", "終", "[RETURN]", "[BREAK]"):
        into = f"GOTO {label} IF 1 = 0 BEGIN {label}: SELECT 1 END"
        assert script(broker, into) == ([], [UNSUPPORTED]), label
        out_of = f"WHILE 1 = 1 GOTO {label} RETURN; {label}: SELECT 2"
        assert script(broker, out_of) == ([(2,)], []), label


def test_a_user_may_be_named_like_a_keyword_of_execute_as(broker):
    made = "CREATE USER [OWNER] WITHOUT LOGIN", "CREATE USER ['a] WITHOUT LOGIN"
    assert script(broker, *made) == ([], [])
    for who, runs_as in {"'OWNER'": "OWNER", "OWNER": "dbo", "'''a'": "'a"}.items():
        procedure = f"CREATE OR ALTER PROCEDURE p WITH EXECUTE AS {who} AS SELECT USER_NAME()"
        assert script(broker, procedure, "EXEC p") == ([(runs_as,)], [])


def test_the_counts_in_views_are_numbers(broker):
    send = "BEGIN DIALOG @h FROM SERVICE shop TO SERVICE 'billing' SEND ON CONVERSATION @h ('1')"
    query = "SELECT sent, received, sent + sent FROM sys.transactions"
    assert tsql(broker, f"DECLARE @h UNIQUEIDENTIFIER {send} {query}") == [(1, 0, 2)]
    query = (
        "SELECT backlog, lacks_new_key, certificate_expiry, messages, blocked_by "
        "FROM sys.links, sys.transmission_summary, sys.transactions"
    )
    with broker.transaction() as tx:
        (columns,) = [item["columns"] for item in output(tx, query) if "columns" in item]
    assert [kind for _, kind in columns] == ["bigint", "bit", "datetime", "bigint", "bigint"]


@pytest.mark.parametrize(
    ("failure", "number"),
    [
        (OSError(errno.EFBIG, "File too large"), InternalError.number),
        (TablesError("/data/at most/tables/5.db cannot be opened."), InternalError.number),
        (OSError(errno.ENOMEM, "Cannot allocate memory"), DaemonBusy.number),
    ],
)
def test_only_sqlite_s_own_messages_are_read_for_their_words(failure, number):
    assert failures.as_sql_error(failure).number == number


def test_only_damage_is_fatal_while_a_file_shrinks(tmp_path):
    def failure_of(db, sql):
        with pytest.raises(sqlite3.Error) as caught:
            db.execute(sql)
        return caught.value

    (tmp_path / "damaged").write_bytes(b"x" * 4096)
    with closing(sqlite3.connect(tmp_path / "damaged")) as db:
        damage = failure_of(db, pages.checkpoint(0))
        with pytest.raises(sqlite3.DatabaseError):
            pages.abandon_slice(db, damage, lambda: True)
    with closing(sqlite3.connect(tmp_path / "full", isolation_level=None)) as db:
        db.execute("PRAGMA max_page_count = 1")
        full = failure_of(db, "CREATE TABLE t (n)")
        assert pages.abandon_slice(db, full, lambda: True)
        assert not pages.abandon_slice(db, full, lambda: False)


def test_an_object_is_stored_under_fixed_tags():
    column = statements.ColumnDefinition("n", INT, nullable=False, identity=(1, 2))
    key = statements.Constraint(
        "FOREIGN KEY", "fk", columns=("n",), parent=Name("p", schema="s"), on_delete="CASCADE"
    )
    layout = statements.Layout(columns=(column,), constraints=(key,))
    table = catalog.Stored(1, "TABLE", "dbo", "t", 2, 3, "x", layout, 4, 5, False, (("SELECT", 6),))
    rule = ["FOREIGN KEY", "fk", ["n"], "", ["p", "s", None], [], "CASCADE", "NO ACTION"]
    written = {
        "id": 1,
        "kind": "TABLE",
        "schema": "dbo",
        "name": "t",
        "owner": 2,
        "created_at": 3,
        "text": "x",
        "layout": [[["n", ["int", 0, 0, False], False, [1, 2], None]], [[*rule, True, True, []]]],
        "runs_as": 4,
        "table_id": 5,
        "is_enabled": False,
        "grants": [["SELECT", 6]],
    }
    assert json.loads(catalog.dump(table)) == written
    assert vars(catalog.load(json.dumps(written))) == vars(table)


def test_every_kind_of_statement_has_a_compiler():
    assert set(statements.Statement.__subclasses__()) == set(COMPILERS)
