"""A redirect's work on one dialog: it gets a new target, if the old one can have seen nothing."""

from brokerd.engine.core import Engine
from brokerd.engine.rules.delivery import routing
from brokerd.engine.rules.dialogs import endpoints
from brokerd.engine.rules.links import outbound
from brokerd.engine.state.dialog_states import CO, DO
from brokerd.engine.state.entities import OUTBOX, REWRITE, Endpoint, Run
from brokerd.engine.state.entries import Sweep

_LEFT_LISTED = 100
_MOST_GROUPS_LEFT = 1000  # past this, every dialog with a target group is left
_MOST_RECALLED = 16 * 1024 * 1024  # bytes of one dialog that a step takes out of flight


def move_or_leave(engine: Engine, sweep: Sweep, sender: Endpoint) -> None:
    assert sweep.new_service is not None
    count = sender.outbox.count + sender.flight.count
    if not count or sender.state not in (CO, DO):
        return
    if why := _lasting_obstacle(engine, sender) or _passing_obstacle(engine, sweep, sender):
        sweep.dialogs_left, sweep.messages_left = (
            sweep.dialogs_left + 1,
            sweep.messages_left + count,
        )
        if len(sweep.left) < _LEFT_LISTED:
            sweep.left += ((sender.handle, why),)
        return
    sweep.dialogs, sweep.messages = sweep.dialogs + 1, sweep.messages + count
    if not sweep.is_dry_run:
        _move(engine, sender, sweep.new_service)


def _lasting_obstacle(engine: Engine, sender: Endpoint) -> str:
    if not sender.is_initiator:
        return "It answers a dialog that the old service began."
    if not sender.peer_id:
        return "Some of it has been delivered." * outbound.has_left(engine, sender)
    peer = engine.links.peer(sender.peer_id)
    may_have_left = peer is None or peer.doubted_from > 0 or outbound.has_left(engine, sender)
    return f"Some of it may have left over link {sender.link!r}." * may_have_left


def _passing_obstacle(engine: Engine, sweep: Sweep, sender: Endpoint) -> str:
    """A later redirect may move such a dialog, so the rest of its target group stays behind it."""
    assert sweep.new_service is not None
    group, home = sender.target_group, sender.service.database
    if group is not None and (
        group in sweep.groups_left or len(sweep.groups_left) >= _MOST_GROUPS_LEFT
    ):
        return "An earlier dialog of its target group was left."
    target = engine.catalog.find_service(home, sweep.new_service, sender.broker_instance)
    if sender.flight.count and (sender.outbox.count or _unsent(engine, sender) is None):
        why = f"Too much of it is lined up for link {sender.link!r}."
    elif sender.destination is not None and sender.destination.key.from_service is not None:
        why = "It follows a commit that was not settled yet. Redirect again."
    elif target is not None and sender.contract not in target.contracts:
        why = f"The {target} does not accept contract {sender.contract!r}."
    else:
        return ""
    sweep.groups_left += () if group is None else (group,)
    return why


def _unsent(engine: Engine, sender: Endpoint) -> list[Run] | None:
    """The runs in flight, unless they are too many for one step."""
    runs: list[Run] = []
    room = _MOST_RECALLED
    while run := engine.boxes.next_run(sender.flight, runs[-1].last + 1 if runs else 0):
        if room < 0:
            return None
        runs.append(run)
        room -= run.size
    return runs


def _move(engine: Engine, sender: Endpoint, name: str) -> None:
    """The messages keep their ids and their place in line, and so their order."""
    place = sender.place_in_line
    engine.transmission.leave(sender)
    for run in _unsent(engine, sender) or ():
        outbound.recall(engine, engine.links.channels[sender.channel_id], sender, run)
        engine.boxes.append(sender, OUTBOX, run.part(), run.first)
    sender.far_service, sender.far_broker, sender.peer_id, sender.link = name, None, 0, None
    sender.priority = endpoints.match_priority(sender.service, name, sender.contract)
    sender.stored = None if sender.stored is None else REWRITE
    if place:
        key = routing.destination_at(engine, sender, place)
        routing.change_destination(engine, sender, key, place)
    endpoints.reconcile(engine, sender)
