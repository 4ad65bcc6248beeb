"""The grammar of SET for a session's options."""

from brokerd.sql.errors import unsupported
from brokerd.sql.syntax import expressions
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax.reader import TokenReader

_KEPT = ("NOCOUNT", "XACT_ABORT", "ANSI_PADDING")
_EITHER_WAY = ("ARITHABORT",)  # ANSI_WARNINGS overrides it, so it has no effect
_ALWAYS_ON = (
    "ANSI_NULLS ANSI_WARNINGS ANSI_NULL_DFLT_ON CONCAT_NULL_YIELDS_NULL QUOTED_IDENTIFIER"
).split()
_ALWAYS_OFF = (
    "NUMERIC_ROUNDABORT IMPLICIT_TRANSACTIONS CURSOR_CLOSE_ON_COMMIT NOEXEC FMTONLY "
    "ANSI_NULL_DFLT_OFF"
).split()
_AT_THEIR_DEFAULTS = {
    "LOCK_TIMEOUT": ["-1"],
    "DATEFORMAT": ["MDY"],
    "DATEFIRST": ["7"],
    "LANGUAGE": ["US_ENGLISH", "ENGLISH"],
    "ROWCOUNT": ["0"],
    "TEXTSIZE": ["-1", "2147483647"],
}


def option(r: TokenReader) -> st.Statement:
    line = r.line
    if r.take("IDENTITY_INSERT"):
        table = r.name()
        return st.SetOption(["IDENTITY_INSERT"], r.switch(), table)
    if r.take("TRANSACTION ISOLATION LEVEL", "TRAN ISOLATION LEVEL"):
        r.refuse("SNAPSHOT", context="the isolation level {}")
        level = r.expect("READ COMMITTED", "READ UNCOMMITTED", "REPEATABLE READ", "SERIALIZABLE")
        return st.SetOption(["SERIALIZABLE"], not level.startswith("READ"))
    if r.take("CONTEXT_INFO"):
        return st.SetContext(expressions.simple_value(r))
    if r.take("DEADLOCK_PRIORITY"):
        rank = r.variable() if r.sees_variable else r.take("LOW", "NORMAL", "HIGH") or r.integer()
        said = "DEADLOCK_PRIORITY has no effect on which transaction a deadlock ends."
        return st.Notice(None if rank in ("NORMAL", 0) else said)
    if r.take("STATISTICS"):
        r.list_of(lambda r: r.expect("TIME", "IO", "PROFILE", "XML"))
        return st.Notice("SET STATISTICS has no effect: none are reported." if r.switch() else None)
    if option := r.take(*_AT_THEIR_DEFAULTS):
        given = (r.take("-") or "") + r.advance().text
        if given.upper() not in _AT_THEIR_DEFAULTS[option]:
            raise unsupported(f"SET {option} {given[:128]}", line)
        return st.SetOption([], True)
    names = r.list_of(TokenReader.word)
    if r.token.key not in ("ON", "OFF"):
        raise unsupported(f"SET {names[0]}", line)
    is_on = r.switch()
    for name in names:
        if name not in (*_KEPT, *_EITHER_WAY, *(_ALWAYS_ON if is_on else _ALWAYS_OFF)):
            raise unsupported(f"SET {name} {'ON' if is_on else 'OFF'}", line)
    return st.SetOption([name for name in names if name in _KEPT], is_on)
