"""How a handler fails: what it may ask for, what the daemon is told, and what is logged."""

import logging
import threading
import time
import traceback
from collections.abc import Collection
from datetime import timedelta

from brokerd_client._core.arguments import Time, seconds
from brokerd_client.message import Message
from brokerd_protocol import errors
from brokerd_protocol.fields import MAX_SECONDS
from brokerd_protocol.framing import Frame

log = logging.getLogger("brokerd_client")

_TRACEBACK_EVERY = 300.0  # seconds, for each place that raises
_MOST_PLACES = 1000
_MAX_SUMMARY = 300


class Retry(Exception):
    """Raise it in a handler to have the message again, `after` seconds or the queue's own delay."""

    def __init__(self, reason: str = "", *, after: Time | None = None) -> None:
        if isinstance(reason, int | float | timedelta):
            raise errors.InvalidArgument(f"Give a time by its name: Retry(after={reason!r}).")
        self.after = seconds("after", after)
        if self.after is not None and not 0 <= self.after <= MAX_SECONDS:
            raise errors.InvalidArgument(f"'after' must be from 0 to {MAX_SECONDS} seconds.")
        when = "" if self.after is None else f" after {self.after:g} s"
        super().__init__(reason or f"The handler asked for a retry{when}.")


class Reject(Exception):
    """Raise it in a handler to make the message a dead letter at once, which fails its dialog."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason or "The handler gave no reason.")


class HandlerFailed(Exception):
    def __init__(self, message: Message, error: BaseException) -> None:
        self.message, self.error = message, error

    def blame(self, features: Collection[str]) -> Frame:
        """The fields that a rollback adds, so that only this message counts a failure."""
        error = self.error
        if "retries" not in features:
            if isinstance(error, Retry | Reject):
                said = "This daemon takes %s as a plain failure. Upgrade it."
                log.warning(said, type(error).__name__)
            return {}
        after = error.after if isinstance(error, Retry) else None
        return {"id": self.message.id, "retry_after": after, "reject": isinstance(error, Reject)}


def describe(error: BaseException) -> str:
    """The text that is kept as `last_failure`."""
    if isinstance(error, Retry | Reject):
        return str(error)
    return "".join(traceback.format_exception(error)).rstrip()


class FailureLog:
    """Gives each failure a line, and each place that raises a traceback only now and then."""

    def __init__(self, queue: str) -> None:
        self._queue = queue
        self._shown_at: dict[object, float] = {}  # oldest first
        self._lock = threading.Lock()

    def write(self, message: Message | None, error: BaseException) -> None:
        subject = f"A message of queue {self._queue!r}"
        if message is not None:
            group = str(message.group) if message.group_name is None else repr(message.group_name)
            subject = (
                f"Message {message.id} of queue {self._queue!r} (type {message.type!r}, "
                f"group {group}, attempt {message.attempts})"
            )
        # The text may be a user's, so it is quoted and cannot start a line of its own.
        summary = repr(traceback.format_exception_only(error)[-1].strip()[:_MAX_SUMMARY])
        if isinstance(error, Retry):
            log.info("%s will be retried: %r", subject, str(error)[:_MAX_SUMMARY])
        elif isinstance(error, Reject):
            log.warning("%s was rejected: %r", subject, str(error)[:_MAX_SUMMARY])
        else:
            shown = error if self._is_due(error) else None
            log.error("%s was rolled back: %s", subject, summary, exc_info=shown)

    def _is_due(self, error: BaseException) -> bool:
        lines = traceback.walk_tb(error.__traceback__)
        place, now = (type(error), *((at.f_code, line) for at, line in lines)), time.monotonic()
        with self._lock:
            if now < self._shown_at.get(place, -_TRACEBACK_EVERY) + _TRACEBACK_EVERY:
                return False
            self._shown_at.pop(place, None)
            self._shown_at[place] = now
            if len(self._shown_at) > _MOST_PLACES:
                del self._shown_at[next(iter(self._shown_at))]
        return True
