"""What activation knows of each queue that it watches. None of it is stored."""

from dataclasses import dataclass, field

from brokerd.engine.state.entries import Queue
from brokerd.engine.state.users import User


@dataclass(eq=False)
class ActivatedReader:
    """An activated reader. Its temporary user may work on its queue while it runs."""

    queue: Queue
    program: str
    user: User
    started_at: int
    process: int = 0


@dataclass(eq=False)
class Monitor:
    queue: Queue
    readers: list[ActivatedReader] = field(default_factory=list)
    activated_at: int = 0
    failures: int = 0  # of readers, in a row
    last_failure: str = ""
    rests_until: int = 0
