"""The grammar of a database's options."""

from typing import Any

from brokerd.sql.errors import unsupported
from brokerd.sql.syntax.reader import TokenReader
from brokerd.sql.values.types import USUAL

_BROKER_SWITCHES: dict[str, dict[str, bool]] = {
    "ENABLE_BROKER": {"enabled": True},
    "DISABLE_BROKER": {"enabled": False},
    "NEW_BROKER": {"new_broker": True},
    "ERROR_BROKER_CONVERSATIONS": {"error_conversations": True},
}
_IDLE_DATABASE_OPTIONS = (
    *("SINGLE_USER", "MULTI_USER", "READ_WRITE", "ONLINE", "CURSOR_DEFAULT GLOBAL"),
    *("RECURSIVE_TRIGGERS OFF", "CURSOR_CLOSE_ON_COMMIT OFF", "NUMERIC_ROUNDABORT OFF"),
    *("DELAYED_DURABILITY = DISABLED", "CATALOG_COLLATION = DATABASE_DEFAULT", "LEDGER = OFF"),
    "FILESTREAM ( NON_TRANSACTED_ACCESS = OFF )",
)
# Options without effect here: of storage, of plans, or defaults of sessions. Each takes a value.
_IDLE_SETTINGS = """ACCELERATED_DATABASE_RECOVERY ALLOW_SNAPSHOT_ISOLATION ANSI_NULL_DEFAULT
    ANSI_NULLS ANSI_PADDING ANSI_WARNINGS ARITHABORT AUTO_CLOSE AUTO_CREATE_STATISTICS AUTO_SHRINK
    AUTO_UPDATE_STATISTICS AUTO_UPDATE_STATISTICS_ASYNC COMPATIBILITY_LEVEL CONCAT_NULL_YIELDS_NULL
    DATE_CORRELATION_OPTIMIZATION PAGE_VERIFY PARAMETERIZATION QUERY_STORE QUOTED_IDENTIFIER
    READ_COMMITTED_SNAPSHOT RECOVERY TARGET_RECOVERY_TIME""".split()
_TRUST = "has no effect: the permissions of a user or a link decide what crosses databases."


def _file(r: TokenReader) -> None:
    if r.take("FILEGROUP"):
        r.identifier()
        r.take("DEFAULT")
    r.skip_parentheses()


def options(r: TokenReader, verb: str, found: dict[str, Any]) -> None:
    if verb == "CREATE":
        if r.take("CONTAINMENT ="):
            found["notice"] = f"CONTAINMENT = {r.word()} has no effect: users are the daemon's."
        while r.take("ON PRIMARY", "ON", "LOG ON"):  # the database's files
            r.list_of(_file)
        if r.take("COLLATE") and r.collation() != USUAL:
            cure = "Name it for the columns that need it."
            raise unsupported("a database whose collation is not CI_AS", r.line, cure)
        r.refuse("FOR ATTACH", "AS SNAPSHOT")
        if not r.take("WITH"):
            return
    elif not r.take("SET"):
        raise unsupported(f"ALTER DATABASE ... {r.token.text}", r.line)
    for _ in r.each_of_list():
        if switch := r.take(*_BROKER_SWITCHES):
            found.update(_BROKER_SWITCHES[switch])
        elif r.take("HONOR_BROKER_PRIORITY"):
            found["honor_priority"] = r.switch()
        elif word := r.take("TRUSTWORTHY", "DB_CHAINING"):
            r.switch()
            found["notice"] = f"{word} {_TRUST}"
        elif r.take("CONTAINMENT ="):
            found["notice"] = f"CONTAINMENT = {r.word()} has no effect: users are the daemon's."
        elif r.take(*_IDLE_SETTINGS):
            r.take("=")
            (r.word if r.token.key else r.integer)()
            r.take("SECONDS", "MINUTES")
            if r.sees("(") and r.peek(2).key == "=":
                r.skip_parentheses()
        elif not r.take(*_IDLE_DATABASE_OPTIONS):
            raise unsupported(f"the database option {r.token.text}", r.line)
    if r.take("WITH ROLLBACK IMMEDIATE", "WITH NO_WAIT", "WITH ROLLBACK AFTER") == (
        "WITH ROLLBACK AFTER"
    ):
        r.integer()
        r.take("SECONDS")
