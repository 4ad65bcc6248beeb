"""The cause of a peer's refusal, from its `_cause` hint or else from a released daemon's text."""

from brokerd.engine.state.reasons import Cause
from brokerd_protocol.framing import Frame

HINT = "_cause"

# How the texts of a daemon that sends no hint begin. Those daemons will never reword them.
_OPENINGS = {
    "untrusted:": Cause.UNTRUSTED,
    "This daemon is not permitted to send": Cause.NOT_PERMITTED,
}
_BY_VALUE = {cause.value: cause for cause in Cause}


def cause_of(frame: Frame, text: str) -> Cause:
    if isinstance(hint := frame.get(HINT), str):
        return _BY_VALUE.get(hint, Cause.OTHER)
    return next((c for words, c in _OPENINGS.items() if text.startswith(words)), Cause.OTHER)
