"""Messages whose delivery raised and so ended the daemon. The next start rejects them."""

from collections import Counter
from hashlib import blake2b
from typing import NamedTuple

from brokerd.engine.state.entities import Run


class Mark(NamedTuple):
    """One failed delivery."""

    message: str  # a digest of its conversation and sequence number
    content: str  # a digest of its target, type and bodies
    fault: str

    @staticmethod
    def of(conversation: bytes, to_service: str, run: Run, fault: str = "") -> "Mark":
        address = f"{to_service}\0{run.type}\0".encode(errors="replace")
        message = blake2b(conversation + address + str(run.sequence).encode(), digest_size=16)
        content = blake2b(address, digest_size=16)
        for body in run.bodies:
            content.update(body)
        return Mark(message.hexdigest(), content.hexdigest(), fault)


class Poison:
    def __init__(self) -> None:
        self.marks: list[Mark] = []  # from before this start
        self.fresh: Mark | None = None  # the delivery that is raising now

    def blame(self, conversation: bytes, to_service: str, run: Run, error: Exception) -> None:
        if self.fresh is None:  # one delivery may be inside another, and the inner one is guilty
            self.fresh = Mark.of(conversation, to_service, run, ascii(error)[:500])

    def fault_of(self, conversation: bytes, to_service: str, run: Run) -> str | None:
        """Why the run cannot be delivered, if it cannot.

        A message that was never stored comes again on a new conversation. So equal content counts
        too, once it has ended the daemon twice.
        """
        own = Mark.of(conversation, to_service, run)
        repeats = Counter(mark.content for mark in self.marks)[own.content]
        for mark in self.marks:
            if mark.message == own.message or (mark.content == own.content and repeats > 1):
                return mark.fault
        return None
