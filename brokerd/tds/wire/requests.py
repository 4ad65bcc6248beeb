"""What a client asks for: a batch, procedure calls, or something of the transaction manager."""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple

from brokerd.sql.errors import SqlError, unsupported
from brokerd.sql.session.output import NotificationRequest
from brokerd.sql.values.types import Type
from brokerd.tds.wire import parameters
from brokerd.tds.wire.reader import TDS_72, BadPacket, Reader, utf16

MOST_PARAMETERS = 2100
_NOTIFICATION_HEADER, _MOST_HEADERS = 1, 16
_IS_OUTPUT, _IS_DEFAULT, _IS_ENCRYPTED = 0x01, 0x02, 0x08
_BY_NUMBER = """cursor cursoropen cursorprepare cursorexecute cursorprepexec cursorunprepare
    cursorfetch cursoroption cursorclose executesql prepare execute prepexec prepexecrpc
    unprepare""".split()
_DISTRIBUTED = (0, 1, 6)


class Argument(NamedTuple):
    name: str  # empty if it goes by its place
    value: Any
    type: Type
    is_output: bool
    is_default: bool


class Call(NamedTuple):
    procedure: str
    arguments: list[Argument]


class Verb(IntEnum):
    BEGIN = 5
    COMMIT = 7
    ROLLBACK = 8
    SAVE = 9


class Step(NamedTuple):
    """One thing that the transaction manager is asked to do."""

    verb: Verb
    name: str
    isolation: int = 0  # 0 leaves the level as it is


def read_headers(r: Reader, version: int) -> NotificationRequest | None:
    """The header that names the transaction is passed over: without MARS there is only one."""
    if version < TDS_72:
        return None
    headers, found = Reader(r.take(r.number(4) - 4)), None
    for _ in range(_MOST_HEADERS):
        if headers.is_done:
            return found
        header = Reader(headers.take(headers.number(4) - 4))
        if header.number(2) == _NOTIFICATION_HEADER:
            message, options = (utf16(header.take(header.number(2))) for _ in range(2))
            found = NotificationRequest(
                message, options, None if header.is_done else header.number(4)
            )
    raise BadPacket("a request has too many headers")


def read_batch(r: Reader) -> str:
    return utf16(r.take(len(r.data) - r.at))


def read_calls(r: Reader, version: int) -> Iterator[Call]:
    """Raises SqlError for a call that is refused, after which nothing more can be read."""
    separators = (0xFF, 0xFE) if version >= TDS_72 else (0x80,)
    while True:
        if (length := r.number(2)) != 0xFFFF:
            name = r.text(length)
        elif 0 < (number := r.number(2)) <= len(_BY_NUMBER):
            name = "sp_" + _BY_NUMBER[number - 1]
        else:
            raise BadPacket(f"there is no procedure with the number {number}")
        r.take(2)  # options, which only ask to leave out what every driver can read
        arguments: list[Argument] = []
        while not r.is_done and r.data[r.at] not in separators:
            if len(arguments) > MOST_PARAMETERS:
                raise SqlError(8003, f"A request has at most {MOST_PARAMETERS} parameters.")
            label, status = r.text(r.byte()), r.byte()
            if status & _IS_ENCRYPTED:
                raise unsupported("encrypted parameters (Always Encrypted)")
            flags = bool(status & _IS_OUTPUT), bool(status & _IS_DEFAULT)
            arguments.append(Argument(label, *parameters.read(r), *flags))
        r.at += 1
        yield Call(name, arguments)
        if r.is_done:
            return


def read_steps(r: Reader) -> list[Step]:
    """A commit or a rollback may ask for a new transaction at once."""
    if (number := r.number(2)) in _DISTRIBUTED:
        cure = "Keep a TransactionScope to one open connection."
        raise unsupported("distributed transactions", instead=cure)
    if number not in list(Verb):
        raise BadPacket(f"the transaction manager has no request {number}")
    if number == Verb.BEGIN:
        return [_begin(r)]
    steps = [Step(Verb(number), _name(r))]
    return [*steps, _begin(r)] if number != Verb.SAVE and r.byte() & 1 else steps


def _begin(r: Reader) -> Step:
    isolation = r.byte()
    return Step(Verb.BEGIN, _name(r), isolation)


def _name(r: Reader) -> str:
    return utf16(r.take(r.byte()))
