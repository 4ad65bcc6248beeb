"""The link protocol on one connection, from greeting to close. No I/O."""

from collections.abc import Callable

from brokerd.engine import link_events, queries
from brokerd.engine.core import Engine
from brokerd.engine.link_events import Verdict
from brokerd.engine.state.peers import Key, Peer
from brokerd.links import causes
from brokerd.links.receiving import Receiver
from brokerd.links.sending import Sender
from brokerd.security import identity
from brokerd_protocol import links as frames
from brokerd_protocol.errors import ProtocolError
from brokerd_protocol.framing import Frame


def read_keys(certificates: list[bytes]) -> tuple[Key, ...]:
    try:
        keys = tuple(Key._make(identity.describe(one)) for one in certificates[:3])
    except ValueError as error:
        raise ProtocolError(f"a certificate is unusable: {error}") from None
    if len(keys) > 2 or len({key.instance for key in keys}) > 1:
        raise ProtocolError("it showed the certificates of more than one daemon")
    return keys


def own_certificates(engine: Engine) -> list[bytes]:
    return [key.certificate for key in queries.own_identity(engine).keys]


def hello(engine: Engine, peer: Peer) -> Frame:
    return {
        "t": "hello",
        "versions": [frames.VERSION],
        "token": peer.token,
        "far_token": peer.far_token,
        "epochs": [epoch for epoch, _ in engine.history.epochs],
        "starts": [start for _, start in engine.history.epochs],
        "seen_epoch": peer.seen_epoch,
        "seen": peer.seen,
    }


def greet(engine: Engine, peer: Peer, frame: frames.LinkFrame) -> tuple[Peer, Verdict]:
    if not isinstance(frame, frames.Hello) or not 0 < len(frame.epochs) == len(frame.starts):
        raise ProtocolError("its first frame is not a sound 'hello'")
    if frames.VERSION not in frame.versions:
        raise ProtocolError(f"it does not speak link protocol {frames.VERSION}")
    return link_events.check_hello(engine, peer, frame)


class Exchange:
    """Both directions of a link that is up. A peer has at most one at a time."""

    def __init__(
        self, engine: Engine, peer: Peer, epoch: bytes, emit: Callable[[Frame], None]
    ) -> None:
        self._engine, self._peer, self._epoch, self._emit = engine, peer, epoch, emit
        self._keys_told: Frame | None = None
        self._version = -1
        peer.is_up = engine.links.has_work = True
        self.sender = Sender(engine, peer, emit)
        self._receiver = Receiver(engine, peer, emit)

    def take(self, frame: frames.LinkFrame, raw: Frame) -> None:
        link_events.note_seen(self._engine, self._peer, self._epoch, frame.at)
        match frame:
            case frames.Parcel():
                self._receiver.parcel(frame)
            case frames.Ack():
                self.sender.acknowledged(frame, causes.cause_of(raw, frame.held or ""))
            case frames.Fragment():
                self._receiver.fragment(frame)
            case frames.Resume():
                self.sender.resume(frame.channel)
            case frames.Retire():
                self._receiver.retire(frame)
            case frames.Keys():
                keys = read_keys(frame.certificates)
                if keys[0].instance != self._peer.keys[0].instance:
                    raise ProtocolError("it showed another daemon's certificate")
                link_events.note_keys(self._engine, self._peer, keys, frame.pinned)
            case _:
                raise ProtocolError(f"a {raw['t']!r} frame is out of turn")

    def pump(self, room: int) -> None:
        if self._version != self._engine.links.version:
            self._version = self._engine.links.version
            self._tell_keys()
        self._receiver.pump()
        self.sender.pump(room)

    def close(self) -> None:
        self._receiver.close()
        self._peer.is_up = False
        self._peer.ready.clear()

    def _tell_keys(self) -> None:
        frame: Frame = {
            "t": "keys",
            "certificates": own_certificates(self._engine),
            "pinned": [key.fingerprint for key in self._peer.keys],
        }
        if frame != self._keys_told:
            self._keys_told = frame
            self._emit(dict(frame))
