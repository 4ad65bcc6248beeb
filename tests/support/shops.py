"""A shop's SQL database, reached through each library that can share a commit, behind one face."""

import asyncio
import copy
import inspect
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import django.conf
import django.db
import psycopg
import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

import brokerd_client as client
from brokerd.bench.postgres import find_programs, throwaway_postgres
from brokerd_client._shared_commit.commit import SharedCommit
from support.facade import Facade, connect_through_async
from support.helpers import drain, eventually, texts

_NEEDS_POSTGRES = "BROKERD_TESTS_NEED_POSTGRES" in os.environ
_ORDERS = "CREATE TABLE orders (item text, UNIQUE (item) DEFERRABLE INITIALLY DEFERRED)"

#: Each name is a library, a database, and perhaps a way of connecting.
LIBRARIES = [
    "sqlite3 sqlite",
    "sqlite3 sqlite autocommit-off",
    "psycopg postgres",
    "psycopg postgres async",
    "psycopg postgres pgbouncer",
    "alchemy postgres",
    "alchemy postgres async",
    "alchemy postgres pgbouncer",
    "alchemy sqlite",
    "alchemy sqlite async",
    "alchemy sqlite autocommit-off",
    "django postgres",
    "django postgres pgbouncer",
    "django sqlite",
]


@pytest.fixture(scope="module")
def postgres():
    if find_programs() is None:
        assert not _NEEDS_POSTGRES, "PostgreSQL is not installed"
        pytest.skip("PostgreSQL is not installed, so shared commits are tested only on SQLite")
    with throwaway_postgres() as server:
        run(server.dsn, "ALTER SYSTEM SET fsync = off", "SELECT pg_reload_conf()")
        run(server.dsn, "CREATE USER clerk")
        run(server.dsn, "CREATE DATABASE ascii ENCODING SQL_ASCII LOCALE 'C' TEMPLATE template0")
        yield server


@pytest.fixture
def dsn(postgres):
    run(postgres.dsn, "DROP SCHEMA IF EXISTS other CASCADE")
    run(postgres.dsn, "DROP TABLE IF EXISTS orders, brokerd_commits", _ORDERS)
    return postgres.dsn


@pytest.fixture(scope="module")
def pgbouncer(postgres):
    """The port of a PgBouncer in transaction mode. Its database `narrow` has one connection."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        pytest.skip("PgBouncer is not installed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    target = f"host=127.0.0.1 port={where(postgres.dsn)['port']}"
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        Path(directory, "users").write_text('"brokerd" ""\n"clerk" ""\n')
        Path(directory, "ini").write_text(
            f"[databases]\n* = {target}\nnarrow = {target} dbname=postgres pool_size=1\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users\npool_mode = transaction\n"
            "server_round_robin = 1\nstats_users = brokerd\n"
        )
        who = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
        with subprocess.Popen([program, "-q", "ini"], cwd=directory, **who) as process:
            try:
                eventually(lambda: _answers(port))
                yield port
            finally:
                process.kill()


def _answers(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def where(dsn):
    return dict(part.split("=") for part in dsn.split())


def run(dsn, *statements):
    """Commits each, and returns the last one's first column."""
    with psycopg.connect(dsn, autocommit=True, client_encoding="utf8") as db:
        for statement in statements:
            cursor = db.execute(statement)
        return [row[0] for row in cursor] if cursor.description else None


class Shop:
    """One library's connection to a database with the table `orders`, and a client for it."""

    def __init__(self, library, request, daemon, stack):
        self.library, self.daemon, self._request = library, daemon, request
        self.traits = set(library.split())
        if "autocommit-off" in self.traits and sys.version_info < (3, 12):
            pytest.skip("sqlite3 has `autocommit` from Python 3.12")
        if "sqlite" in self.traits:
            self.file = request.getfixturevalue("tmp_path") / "shop.db"
            self.select("CREATE TABLE IF NOT EXISTS orders (item)")
        else:
            self.dsn = request.getfixturevalue("dsn")
        self._open(stack)

    def _open(self, stack):
        self._stack = stack
        opener = connect_through_async if "async" in self.traits else client.connect
        self.broker = stack.enter_context(opener(self.daemon.url, reconnect_timeout=0))
        self.connect()

    def another(self, stack=None):
        """A second client of the same database, with a connection of its own."""
        other = copy.copy(self)
        other._open(stack or self._stack)
        return other

    def connect(self, **options):
        """Replace the connection. The options are the driver's."""
        self.connection = self.make_connection(**options)
        self._stack.callback(self.close, self.connection)

    def make_connection(self, **options):
        if "sqlite" in self.traits:
            name = str(options.pop("file", self.file))
            if "autocommit-off" in self.traits:
                options = {"autocommit": False} | options
        else:
            options = where(self.dsn) | options
            name = options.pop("dbname")
            if "pgbouncer" in self.traits:
                options["port"] = self._request.getfixturevalue("pgbouncer")
                options["prepare_threshold"] = None
        if "django" in self.traits:
            return self._connect_django(name, options)
        if "alchemy" in self.traits:
            return self._connect_alchemy(name, options)
        if "sqlite3" in self.traits:
            return sqlite3.connect(name, check_same_thread=False, **options)
        kind = psycopg.AsyncConnection if "async" in self.traits else psycopg.Connection
        return self.wait(kind.connect(dbname=name, **options))

    def _connect_alchemy(self, name, options):
        driver = "postgresql+psycopg" if "postgres" in self.traits else "sqlite"
        if "postgres" in self.traits:
            options = {"client_encoding": "utf8"} | options  # which it needs for SQL_ASCII
        how = {"connect_args": options, "pool_size": 1, "max_overflow": 0}
        if "async" in self.traits:
            driver = "sqlite+aiosqlite" if driver == "sqlite" else driver
            engine = create_async_engine(f"{driver}:///{name}", **how)
        else:
            engine = sqlalchemy.create_engine(f"{driver}:///{name}", **how)
        self._stack.callback(lambda: self.wait(engine.dispose()))
        return (AsyncSession if "async" in self.traits else Session)(engine)

    def _connect_django(self, name, options):
        if not django.conf.settings.configured:
            django.conf.settings.configure()
            django.setup()
        engine = "postgresql" if "postgres" in self.traits else "sqlite3"
        database = {"ENGINE": f"django.db.backends.{engine}", "NAME": name, "OPTIONS": options}
        connections, alias = django.db.connections, os.urandom(8).hex()
        connections.settings[alias] = connections.configure_settings({"default": database})[
            "default"
        ]
        return connections[alias]

    def wait(self, result):
        """What an async library has returned, awaited on the client's loop."""
        if not inspect.iscoroutine(result):
            return result
        return asyncio.run_coroutine_threadsafe(result, self.broker._loop).result()

    def close(self, connection):
        self.wait(connection.close())

    def transaction(self):
        return self.broker.transaction(share_with=self.connection)

    def execute(self, statement, connection=None):
        connection = connection or self.connection
        if "django" in self.traits:
            return django.db.connections[connection.alias].cursor().execute(statement)
        wrap = sqlalchemy.text if "alchemy" in self.traits else str
        return connection.execute(wrap(statement))

    def run(self, statement):
        self.wait(self.execute(statement))

    def order(self, tx, item, **options):
        """A row, and a message about it."""
        self.run(f"INSERT INTO orders VALUES ('{item}')")
        tx.post("shop", "billing", item, **options)

    def commit_order(self, item, **options):
        with self.transaction() as tx:
            self.order(tx, item, **options)

    def native_savepoint(self):
        if "django" in self.traits:
            return django.db.transaction.atomic(self.connection.alias)
        if "sqlite3" in self.traits:
            return self.raw_savepoint()
        is_alchemy = "alchemy" in self.traits
        block = self.connection.begin_nested() if is_alchemy else self.connection.transaction()
        return Facade(self.broker._loop, block) if "async" in self.traits else block

    @contextmanager
    def raw_savepoint(self):
        self.run("SAVEPOINT mine")
        try:
            yield
        except Exception:
            self.run("ROLLBACK TO SAVEPOINT mine")
            raise
        self.run("RELEASE SAVEPOINT mine")

    def on_commit(self, hook):
        if "django" in self.traits:
            self.connection.on_commit(hook)
        else:
            session = getattr(self.connection, "sync_session", self.connection)
            sqlalchemy.event.listen(session, "after_commit", lambda _: hook(), once=True)

    def die(self, item, committed, *statements):
        """Order, and vanish just before or just after the SQL commit."""

        def vanish(shared):
            if committed:
                yield from shared.sql.commit("SELECT 1", False)
            yield from shared.roll_back()

        with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
            dying = self.another(stack)
            patch.setattr(SharedCommit, "finish", vanish)
            with dying.transaction() as tx:
                for statement in statements:
                    dying.run(statement)
                dying.order(tx, item)
        eventually(lambda: all(row["is_orphan"] for row in self.in_doubt))

    def select(self, query):
        """On a connection of its own."""
        if "postgres" in self.traits:
            return run(self.dsn, query)
        with closing(sqlite3.connect(self.file, isolation_level=None)) as db:
            return [row[0] for row in db.execute(query)]

    def is_waiting_for_pool(self):
        console = f"{self.dsn} port={self._request.getfixturevalue('pgbouncer')} dbname=pgbouncer"
        with psycopg.connect(console, autocommit=True) as db:
            return any(pool[3] for pool in db.execute("SHOW POOLS"))  # cl_waiting

    @property
    def rows(self):
        return self.select("SELECT item FROM orders ORDER BY item")

    @property
    def in_doubt(self):
        return self.broker.view("prepared_transactions")

    def check(self, *items):
        """These orders have committed on both sides, and no other on either."""
        assert self.in_doubt == []
        assert self.rows == sorted(texts(drain(self.broker))) == sorted(items)
