"""A received message."""

import builtins
import json
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast
from uuid import UUID

from brokerd_client._values import converter
from brokerd_protocol import system
from brokerd_protocol.errors import BodyMismatch
from brokerd_protocol.framing import Frame
from brokerd_protocol.text import decode

T = TypeVar("T")
if TYPE_CHECKING:  # a default lets a plain `Message` pass strict checks; `typing` has it from 3.13
    import typing_extensions

    V = typing_extensions.TypeVar("V", covariant=True, default=Any)
else:
    V = TypeVar("V", covariant=True)


class Message(Generic[V]):
    """Messages sent together share one run, so each costs little more than its body."""

    __slots__ = ("_index", "_run", "_value", "body")
    _value: V

    def __init__(self, run: Frame, index: int, body: bytes) -> None:
        self._run = run
        self._index = index
        self.body = body

    def __repr__(self) -> str:
        return (
            f"<Message {self.id}: {self.type!r} from {self.from_service!r}, "
            f"sequence {self.sequence}, {len(self.body)} bytes>"
        )

    @property
    def id(self) -> int:
        """Unique in the daemon. `retry` and `discard` take this id."""
        return int(self._run["id"]) + self._index

    @property
    def dialog(self) -> UUID:
        """The receiver's own handle."""
        return UUID(bytes=self._run["dialog"])

    @property
    def group(self) -> UUID:
        return UUID(bytes=self._run["group"])

    @property
    def group_name(self) -> str | None:
        return self._run.get("group_name")

    @property
    def sequence(self) -> int:
        """Its position in the dialog, from 0. An Error has -1 and a timer -2."""
        return int(self._run["sequence"]) + self._index

    @property
    def type(self) -> str:
        return str(self._run["type"])

    @property
    def encoding(self) -> str | None:
        """The encoding of a body that was sent as text. None for one that was sent as bytes."""
        return self._run.get("encoding")

    @property
    def text(self) -> str:
        """The body, decoded as it was sent. A body sent as bytes is decoded as validation does."""
        return decode(self.body, self.encoding)

    @property
    def json(self) -> Any:
        return json.loads(self.text.removeprefix("\ufeff"))

    @property
    def value(self) -> V:
        """In a handler of a class, an instance of that class. Anywhere else, the same as `json`."""
        return self._value if hasattr(self, "_value") else cast(V, self.json)

    def read(self, cls: builtins.type[T]) -> T:
        """The body as an instance of a dataclass or a pydantic model. Raises BodyMismatch."""
        try:
            text = self.text.removeprefix("\ufeff")
        except UnicodeError:
            raise BodyMismatch(f"The body does not fit {cls.__name__}: it is not text.") from None
        return cast(T, converter(cls).load(text))

    @property
    def headers(self) -> dict[str, Any]:
        return dict(self._run.get("headers", ()))

    @property
    def from_service(self) -> str:
        return str(self._run["from"])

    @property
    def to_service(self) -> str:
        return str(self._run["to"])

    @property
    def link(self) -> str | None:
        """The link that it came over; None for a sender on the same daemon."""
        return self._run.get("link")

    @property
    def contract(self) -> str:
        return str(self._run["contract"])

    @property
    def priority(self) -> int:
        return int(self._run["priority"])

    @property
    def enqueued_at(self) -> datetime:
        return datetime.fromtimestamp(self._run["time"] / 1000, UTC)

    @property
    def attempts(self) -> int:
        """1, plus the number of times that it was received and rolled back."""
        return int(self._run.get("attempts", 1))

    @property
    def last_failure(self) -> str | None:
        return self._run.get("last_failure")

    @property
    def status(self) -> str:
        """Always "ready", but a peek at a retaining queue also shows "received" and "sent" ones."""
        return str(self._run.get("status", "ready"))

    @property
    def is_end(self) -> bool:
        return self.type == system.END

    @property
    def is_timer(self) -> bool:
        return self.type == system.TIMER

    @property
    def is_error(self) -> bool:
        return self.type == system.ERROR

    @property
    def error(self) -> system.ErrorInfo | None:
        return system.read_error_body(self.body) if self.is_error else None


def set_value(message: Message, cls: type) -> None:
    """Make `message.value` an instance of the class. Raises BodyMismatch."""
    message._value = message.read(cls)


def handle_of(message: Message) -> bytes:
    """`message.dialog` as the wire has it, without the cost of a UUID."""
    handle: bytes = message._run["dialog"]
    return handle


def read_messages(runs: list[Frame] | None) -> list[Message]:
    return [
        Message(run, index, body) for run in runs or () for index, body in enumerate(run["bodies"])
    ]
