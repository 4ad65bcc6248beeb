"""Keeps nested T-SQL from exhausting Python's stack while the engine runs."""

import sys

from brokerd.sql.errors import too_deep

_FRAMES_FOR_A_STEP = 200


def stack_is_deeper_than(frames: int) -> bool:
    try:
        sys._getframe(frames)
    except ValueError:
        return False
    return True


def check_stack() -> None:
    """A RecursionError within a step could leave the engine half changed."""
    if stack_is_deeper_than(sys.getrecursionlimit() - _FRAMES_FOR_A_STEP):
        raise too_deep()
