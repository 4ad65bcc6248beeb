"""The grammar of SET for a session's options."""

from brokerd.sql.errors import unsupported
from brokerd.sql.syntax import expressions
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax.reader import TokenReader

#: The levels are numbered as in sys.dm_exec_sessions, and on the wire.
READ_UNCOMMITTED, READ_COMMITTED, REPEATABLE_READ, SERIALIZABLE = 1, 2, 3, 4
_LEVELS = ("READ UNCOMMITTED", "READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE")
_SWITCHES = """ANSI_PADDING ARITHABORT CURSOR_CLOSE_ON_COMMIT FMTONLY IMPLICIT_TRANSACTIONS
    NOCOUNT NOEXEC NO_BROWSETABLE QUOTED_IDENTIFIER XACT_ABORT""".split()
_ANSI_DEFAULTS = (
    "ANSI_PADDING CURSOR_CLOSE_ON_COMMIT IMPLICIT_TRANSACTIONS QUOTED_IDENTIFIER".split()
)
_ALWAYS_ON = "ANSI_NULLS ANSI_WARNINGS ANSI_NULL_DFLT_ON CONCAT_NULL_YIELDS_NULL".split()
_ALWAYS_OFF = """ANSI_NULL_DFLT_OFF ARITHIGNORE FORCEPLAN NUMERIC_ROUNDABORT PARSEONLY
    REMOTE_PROC_TRANSACTIONS SHOWPLAN_ALL SHOWPLAN_TEXT SHOWPLAN_XML""".split()
_AT_THEIR_DEFAULTS = {
    "DATEFORMAT": ["MDY"],
    "DATEFIRST": ["7"],
    "LANGUAGE": ["US_ENGLISH", "ENGLISH"],
}
_YEAR_FIRST = (
    "SET DATEFORMAT ymd has no effect: a date whose year has two digits is still read as mdy."
)


def option(r: TokenReader) -> st.Statement:
    line = r.line
    if r.take("IDENTITY_INSERT"):
        table = r.name()
        return st.SetIdentityInsert(table, r.switch())
    if r.take("TRANSACTION ISOLATION LEVEL", "TRAN ISOLATION LEVEL"):
        cure = "Queries never wait at READ COMMITTED."
        r.refuse("SNAPSHOT", context="the isolation level {}", instead=cure)
        return st.SetOption({"isolation": 1 + _LEVELS.index(r.expect(*_LEVELS))})
    if r.take("CONTEXT_INFO"):
        return st.SetContext(expressions.simple_value(r))
    if r.take("DEADLOCK_PRIORITY"):
        rank = r.variable() if r.sees_variable else r.take("LOW", "NORMAL", "HIGH") or r.integer()
        said = "DEADLOCK_PRIORITY has no effect on which transaction a deadlock ends."
        return st.Notice(None if rank in ("NORMAL", 0) else said)
    if r.take("STATISTICS"):
        r.list_of(lambda r: r.expect("TIME", "IO", "PROFILE", "XML"))
        return st.Notice("SET STATISTICS has no effect: none are reported." if r.switch() else None)
    if option := r.take("LOCK_TIMEOUT", "ROWCOUNT", "TEXTSIZE"):
        return st.SetLimit(option.lower(), expressions.simple_value(r))
    if option := r.take(*_AT_THEIR_DEFAULTS):
        given = (r.take("-") or "") + r.advance().text
        if (option, given.upper()) == ("DATEFORMAT", "YMD"):  # Django sets it on connecting
            return st.Notice(_YEAR_FIRST)
        if given.upper() not in _AT_THEIR_DEFAULTS[option]:
            raise unsupported(f"SET {option} {given[:128]}", line)
        return st.SetOption({})
    if r.take("ANSI_DEFAULTS ON"):
        return st.SetOption({name.lower(): True for name in _ANSI_DEFAULTS})
    names = r.list_of(TokenReader.word)
    if r.token.key not in ("ON", "OFF"):
        raise unsupported(f"SET {names[0]}", line)
    is_on = r.switch()
    for name in names:
        if name not in (*_SWITCHES, *(_ALWAYS_ON if is_on else _ALWAYS_OFF)):
            raise unsupported(f"SET {name} {'ON' if is_on else 'OFF'}", line)
    if r.module:  # which keeps the setting that it was created with
        names = [name for name in names if name != "QUOTED_IDENTIFIER"]
    if "QUOTED_IDENTIFIER" in names:  # which takes effect as the batch is parsed
        r.quotes_strings = not is_on
    return st.SetOption({name.lower(): is_on for name in names if name in _SWITCHES})
