"""The life of a conversation endpoint. Every change of state is a cell of `TABLE`."""

from typing import Final

from brokerd_protocol.errors import (
    AlreadyEnded,
    BrokerError,
    CannotMove,
    CannotSend,
    CannotSetTimer,
)

SO: Final = "SO"
SI: Final = "SI"
CO: Final = "CO"
DI: Final = "DI"
DO: Final = "DO"
ER: Final = "ER"
CD: Final = "CD"

DESCRIPTIONS = {
    SO: "STARTED_OUTBOUND",
    SI: "STARTED_INBOUND",
    CO: "CONVERSING",
    DI: "DISCONNECTED_INBOUND",
    DO: "DISCONNECTED_OUTBOUND",
    ER: "ERROR",
    CD: "CLOSED",
}

OPEN: Final = frozenset({SO, SI, CO})
#: The far side is done, and this side's application has still to end the dialog.
HALF_CLOSED: Final = frozenset({DI, ER})
#: This side has ended, so it receives nothing more.
ENDED: Final = frozenset({DO, CD})

# What an application asks for...
SEND: Final = "send"
END: Final = "end"
SET_TIMER: Final = "set timer"
MOVE: Final = "move"
# ...and what happens to it. FAULT is an Error from either side, or an expiry. ACKNOWLEDGED means
# that all it sent has arrived. ERASE is a cleanup, a purge, a dropped service or an idle limit.
MESSAGE_ARRIVES: Final = "message arrives"
END_ARRIVES: Final = "end arrives"
FAULT: Final = "fault"
ACKNOWLEDGED: Final = "acknowledged"
ERASE: Final = "erase"

INPUTS = (SEND, END, SET_TIMER, MOVE, MESSAGE_ARRIVES, END_ARRIVES, FAULT, ACKNOWLEDGED, ERASE)

# fmt: off
_ROWS: dict[str, tuple[str | type[BrokerError], ...]] = {
    #    send        end           set timer       move        message  end  fault  ack  erase
    SO: (CO,         CD,           SO,             SO,         CO,      DI,  ER,    SO,  CD),
    SI: (CannotSend, DO,           SI,             SI,         CO,      DI,  ER,    SI,  CD),
    CO: (CO,         DO,           CO,             CO,         CO,      DI,  ER,    CO,  CD),
    DI: (CannotSend, CD,           CannotSetTimer, DI,         DI,      DI,  DI,    DI,  CD),
    ER: (CannotSend, CD,           CannotSetTimer, ER,         ER,      ER,  ER,    ER,  CD),
    DO: (CannotSend, AlreadyEnded, CannotSetTimer, CannotMove, DO,      CD,  CD,    CD,  CD),
    CD: (CannotSend, AlreadyEnded, CannotSetTimer, CannotMove, CD,      CD,  CD,    CD,  CD),
}
# fmt: on

#: `TABLE[state][input]` is the next state, or the error that refuses the input.
TABLE: Final = {state: dict(zip(INPUTS, row, strict=True)) for state, row in _ROWS.items()}


def allows(state: str, wish: str) -> bool:
    return type(TABLE[state][wish]) is str
