"""What a linked daemon's frames, and the handlers that pair with one, do within a step."""

from brokerd.engine.rules.links.handshake import Verdict, check_hello, note_seen
from brokerd.engine.rules.links.inbound import (
    accept,
    acknowledge,
    among,
    check_ahead,
    mark_sent,
    next_in_flight,
    note_held,
    retire_inflows,
    stored_through,
)
from brokerd.engine.rules.links.peers import (
    accept_invited_peer,
    become_copy,
    begin_rotation,
    invite,
    learn_address,
    note_keys,
    pair,
    take_identity,
    trust,
)

__all__ = [
    "Verdict",
    "accept",
    "accept_invited_peer",
    "acknowledge",
    "among",
    "become_copy",
    "begin_rotation",
    "check_ahead",
    "check_hello",
    "invite",
    "learn_address",
    "mark_sent",
    "next_in_flight",
    "note_held",
    "note_keys",
    "note_seen",
    "pair",
    "retire_inflows",
    "stored_through",
    "take_identity",
    "trust",
]  # fmt: skip
