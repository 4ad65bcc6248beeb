"""Connects with each of SQL Server's drivers for Python."""

import platform
from importlib.util import find_spec
from pathlib import Path

from brokerd_client.address import parse

NAMES = ("pytds", "pymssql", "mssql_python", "pyodbc")
#: How each marks a parameter.
MARKS = {"pytds": "%s", "pymssql": "%s", "mssql_python": "?", "pyodbc": "?"}


def odbc_driver():
    """Microsoft's ODBC Driver 18, which mssql-python brings with it."""
    folder = Path(find_spec("mssql_python_odbc").origin).parent / "libs/linux/debian_ubuntu"
    machine = {"aarch64": "arm64"}.get(platform.machine(), platform.machine())
    return next((folder / machine / "lib").glob("libmsodbcsql*"))


def connect(name, port, user, password, database="master", autocommit=True, odbc="", **options):
    if name == "pytds":
        import pytds

        return pytds.connect(
            "127.0.0.1", database, user, password, port=port, autocommit=autocommit, **options
        )
    if name == "pymssql":
        import pymssql

        return pymssql.connect(
            "127.0.0.1", user, password, database, port=port, autocommit=autocommit, **options
        )
    text = f"Server=127.0.0.1,{port};Database={database};UID={user};PWD={password};"
    text += odbc or "TrustServerCertificate=yes"
    if name == "mssql_python":
        import mssql_python

        mssql_python.pooling(enabled=False)
        return mssql_python.connect(text, autocommit=autocommit, **options)
    import pyodbc

    pyodbc.pooling = False
    return pyodbc.connect(f"Driver={odbc_driver()};{text}", autocommit=autocommit, **options)


def secret_of(daemon):
    return parse(daemon.url).secret


class Driver:
    """One connection, with `?` for each parameter whatever the driver."""

    def __init__(self, name, port, user, password, **options):
        self.name = name
        self.connection = connect(name, port, user, password, **options)
        self.cursor = self.connection.cursor()

    def run(self, text, *values):
        """Returns the rows of the last result, as tuples."""
        text, cursor, rows = text.replace("?", MARKS[self.name]), self.cursor, None
        if self.name == "pytds":  # which takes plain bytes for text
            import pytds

            values = tuple(pytds.Binary(v) if isinstance(v, bytes) else v for v in values)
        cursor.execute(text, values) if values else cursor.execute(text)
        while True:
            if cursor.description:
                rows = [tuple(row) for row in cursor.fetchall()]
            if not cursor.nextset():
                return rows

    def value(self, text, *values):
        ((found,),) = self.run(text, *values)
        return found

    def close(self):
        self.connection.close()
