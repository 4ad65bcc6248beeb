"""Why a message waits, or a link is down: a cause for the code, and a text for people."""

from enum import StrEnum
from typing import NamedTuple


class Cause(StrEnum):
    """Linked daemons tell each other these values, so never change one."""

    NO_SERVICE = "no_service"
    NO_ROUTE = "no_route"
    NOT_PERMITTED = "not_permitted"
    DISABLED = "disabled"
    FULL = "full"  # a queue, a disk or max_body
    VALIDATING = "validating"
    OUT_OF_BUDGET = "out_of_budget"  # this step has validated enough
    BEHIND_PREPARED = "behind_prepared"
    BEHIND_LARGE_COMMIT = "behind_large_commit"
    BEHIND_REDIRECT = "behind_redirect"
    UNREACHABLE = "unreachable"
    UNTRUSTED = "untrusted"
    DIVERGED = "diverged"  # one side was restored or copied
    OTHER = "other"


class Reason(NamedTuple):
    cause: Cause
    text: str = ""

    def __str__(self) -> str:
        return self.text
