"""Finds the daemon's user that a statement names."""

from brokerd.engine.state.entries import Database
from brokerd.engine.state.users import ADMIN, User
from brokerd.sql.catalog import DBO
from brokerd.sql.errors import SqlError
from brokerd.sql.session.frame import Frame
from brokerd.sql.session.session import SqlSession
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax.tree import Name


def find(session: SqlSession, database: Database, name: str) -> User | None:
    if name.lower() in (DBO, ADMIN, "sa"):
        return None
    alias = session.catalog(database).find(Name(name), "USER")
    user = find_login(session, alias.text if alias else name)
    if user is None:
        raise SqlError(15151, f"Cannot find the user '{name}', because it does not exist.")
    return user


def to_run_as(frame: Frame, database: Database, who: str | st.RunAs, owner: int) -> int:
    """The id of the user that an EXECUTE AS clause means. Only an admin can name someone else."""
    caller = frame.session.settings.user
    own = 0 if caller is None else caller.id
    user = find(frame.session, database, who) if isinstance(who, str) else caller
    chosen = owner if who is st.RunAs.OWNER else 0 if user is None else user.id
    if caller is not None and not caller.is_admin and chosen != own:
        raise SqlError(15517, f"The {caller} cannot execute as anyone else.", severity=14)
    return chosen


def find_login(session: SqlSession, name: str) -> User | None:
    return session.engine.users.find(name, any_case=True)
