"""The views of T-SQL's sessions. Without `monitor`, a session sees only itself."""

from collections.abc import Callable, Iterator
from uuid import UUID

from brokerd.engine import permissions
from brokerd.engine.state.entries import Database
from brokerd.engine.state.users import ADMIN, User, sid_of
from brokerd.sql.session.session import SqlSession
from brokerd.sql.values import types
from brokerd.sql.views.sources import Listing, moment
from brokerd.tables.rows import Row

_Columns = dict[str, Callable[[SqlSession], object]]


def login_name(user: User | None) -> str:
    return ADMIN if user is None else user.name


def _blocker(session: SqlSession) -> int:
    """0 if it waits for no session. A Python client's transaction is none."""
    holder = session.engine.locks.blocker_of(session.tx)
    others = list(session.service.sessions) if holder is not None else ()
    return next((other.spid for other in others if other.tx is holder), 0)


def _status(session: SqlSession) -> str:
    return "running" if session.frames else "sleeping"


def _view(columns: _Columns, has_row: Callable[[SqlSession], object] = lambda s: True) -> Listing:
    def rows(session: SqlSession, database: Database) -> Iterator[Row]:
        sees_all = permissions.may_monitor(session.settings.user)
        for one in list(session.service.sessions) if sees_all else [session]:
            if has_row(one):
                yield [read(one) for read in columns.values()]

    return " ".join(columns), rows


def _of_link(field: str) -> Callable[[SqlSession], object]:
    return lambda session: session.link and getattr(session.link, field)


def _flag(field: str) -> Callable[[SqlSession], object]:
    return lambda session: int(getattr(session.settings, field))


_SETTINGS: _Columns = {
    "text_size": _flag("textsize"),
    "language": lambda s: "us_english",
    "date_format": lambda s: "mdy",
    "date_first": lambda s: 7,
    **{name: _flag(name) for name in ("quoted_identifier", "arithabort", "ansi_padding")},
    **dict.fromkeys(
        ("ansi_null_dflt_on", "ansi_warnings", "ansi_nulls", "concat_null_yields_null"), lambda s: 1
    ),
    "transaction_isolation_level": _flag("isolation"),
    "lock_timeout": _flag("lock_timeout"),
    "deadlock_priority": lambda s: 0,
    "row_count": lambda s: s.row_count,
    "prev_error": lambda s: s.error,
    "context_info": lambda s: s.context_info or b"",
    "database_id": lambda s: s.database.id,
    "open_transaction_count": lambda s: s.tran.count,
}
VIEWS: dict[str, Listing] = {
    "dm_exec_sessions": _view(
        {
            "session_id": lambda s: s.spid,
            "login_time": lambda s: moment(s.started_at),
            "host_name": lambda s: s.host_name,
            "program_name": lambda s: s.application,
            "host_process_id": _of_link("process_id"),
            "client_interface_name": _of_link("interface"),
            "security_id": lambda s: sid_of(s.settings.user.id if s.settings.user else 0),
            "login_name": lambda s: login_name(s.settings.user),
            "original_login_name": lambda s: login_name(s.login),
            "status": _status,
            "last_request_start_time": lambda s: moment(s.last_batch_at),
            "is_user_process": lambda s: int(s.reader is None),
            **_SETTINGS,
        }
    ),
    "dm_exec_requests": _view(
        {
            "session_id": lambda s: s.spid,
            "request_id": lambda s: 0,
            "start_time": lambda s: moment(s.last_batch_at),
            "status": lambda s: "suspended" if s.is_waiting else "running",
            "blocking_session_id": _blocker,
            "total_elapsed_time": lambda s: min(
                s.runtime.now() - s.last_batch_at, types.INTEGER_RANGES["int"][1]
            ),
            **_SETTINGS,
        },
        lambda s: s.frames,
    ),
    "dm_exec_connections": _view(
        {
            "session_id": lambda s: s.spid,
            "connect_time": lambda s: moment(s.started_at),
            "net_transport": lambda s: "TCP",
            "protocol_type": lambda s: "TSQL",
            "protocol_version": _of_link("version"),
            "encrypt_option": lambda s: "TRUE" if s.link and s.link.is_encrypted else "FALSE",
            "auth_scheme": lambda s: "SQL",
            "net_packet_size": _of_link("packet_size"),
            "client_net_address": _of_link("address"),
            "client_tcp_port": _of_link("port"),
            "local_net_address": _of_link("local_address"),
            "local_tcp_port": _of_link("local_port"),
            "connection_id": lambda s: str(UUID(int=s.started_at << 16 | s.spid)).upper(),
        },
        lambda s: s.link,
    ),
    "sysprocesses": _view(
        {
            "spid": lambda s: s.spid,
            "blocked": _blocker,
            "dbid": lambda s: s.database.id,
            "login_time": lambda s: moment(s.started_at),
            "last_batch": lambda s: moment(s.last_batch_at),
            "open_tran": lambda s: s.tran.count,
            "status": _status,
            "hostname": lambda s: s.host_name,
            "program_name": lambda s: s.application,
            "loginame": lambda s: login_name(s.login),
        }
    ),
}
