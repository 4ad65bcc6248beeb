"""Whether two linked daemons may carry on from where they left off."""

from collections.abc import Sequence
from enum import Enum, auto

from brokerd.engine.core import Engine
from brokerd.engine.rules.catalog.definitions import update
from brokerd.engine.rules.links import peers
from brokerd.engine.rules.transactions import clients
from brokerd.engine.state.peers import Peer
from brokerd.engine.state.reasons import Cause, Reason
from brokerd_protocol.links import Hello

_CURE = (
    "If the original is gone for good, run `brokerd link reset`, which fails the link's dialogs."
)
WE_DIVERGED = (
    f"held: this daemon's data was restored or copied. {_CURE} To run beside the original, run "
    "`brokerd link rotate --new-identity`."
)
IT_DIVERGED = f"held: its data was restored or copied. {_CURE}"


class Verdict(Enum):
    GO_ON = auto()
    TRY_AGAIN = auto()  # the peer has not yet heard of our reset
    HELD = auto()


def check_hello(engine: Engine, peer: Peer, hello: Hello) -> tuple[Peer, Verdict]:
    """Judge the peer's hello. Both sides have the same facts, so they reach the same verdict."""
    if peer.far_token not in (None, hello.token) and hello.far_token is None:
        engine.notices.append(f"The {peer} was reset or set up anew there, so its dialogs fail.")
        peer = peers.reset(engine, None, peer)
    if hello.far_token not in (None, peer.token) and peer.far_token is None:
        return peer, Verdict.TRY_AGAIN
    if fault := _divergence(engine, peer, hello):
        if not peer.is_up:  # otherwise this is a copy of the peer that is connected
            if not peer.is_held:
                engine.unblock_all()  # so that the dialogs which wait for it give the new reason
            peer.is_held, peer.fault = True, Reason(Cause.DIVERGED, fault)
            if not peer.doubted_from:
                peers.doubt(engine, peer)
        return peer, Verdict.HELD
    if peer.is_held:
        peer.is_held, peer.fault = False, None
    if peer.doubted_from:
        update(engine, peer, {"doubted_from": 0})
        engine.unblock_all()
    peer.far_token = hello.token
    note_seen(engine, peer, hello.epochs[-1], hello.at)
    invitation = engine.links.invitations.get(peer.name)
    if invitation is not None:
        engine.catalog.remove(invitation)
        engine.links.reconfigured()
    return peer, Verdict.GO_ON


def note_seen(engine: Engine, peer: Peer, epoch: bytes, at: int) -> None:
    if epoch != peer.seen_epoch or at > peer.seen:
        peer.seen_epoch, peer.seen = epoch, at
        engine.catalog.changed(peer)


def _divergence(engine: Engine, peer: Peer, hello: Hello) -> str:
    if hello.far_token not in (None, peer.token) or (
        hello.seen_epoch and not clients.has_history(engine, hello.seen_epoch, hello.seen)
    ):
        return WE_DIVERGED
    history: Sequence[tuple[bytes, int]] = list(zip(hello.epochs, hello.starts, strict=True))
    # Its present epoch may have moved on, over an older connection, since it said hello.
    if peer.far_token not in (None, hello.token) or (
        peer.seen_epoch and not clients.within(history, peer.seen, peer.seen_epoch, peer.seen)
    ):
        return IT_DIVERGED
    return ""
