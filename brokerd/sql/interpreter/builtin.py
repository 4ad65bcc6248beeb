"""The form of a function that reads the session, the clock or the catalog."""

from collections.abc import Callable
from typing import Any, NamedTuple

from brokerd.engine import permissions
from brokerd.engine.state.entries import Database
from brokerd.sql.compile.expr import CONTEXTUAL
from brokerd.sql.session.frame import Frame
from brokerd.sql.values.types import Type


class Builtin(NamedTuple):
    gives: Type
    apply: Callable[..., Any]  # takes the frame first
    takes: tuple[Type, ...] = ()
    optional: int = 0
    flags: int = CONTEXTUAL
    takes_null: bool = False


def database_named(frame: Frame, name: str | None) -> Database | None:
    """The present one if `name` is None. None if the user may not connect to it."""
    session = frame.session
    if name is not None:
        return session.database_named(name)
    may_connect = permissions.may_connect(session.settings.user, session.database)
    return session.database if may_connect else None
