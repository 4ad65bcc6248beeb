"""Logs in at whichever of a cluster's hosts is the primary."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import cycle
from queue import Empty, SimpleQueue

from brokerd_client._transport.transport import Transport
from brokerd_client.address import Address
from brokerd_protocol import errors
from brokerd_protocol.framing import Frame

Login = tuple[Transport, Frame]

_STAGGER = 0.25


def first_login(
    targets: Sequence[Address], log_in: Callable[[Address], Login], patience: float
) -> tuple[Address, Login]:
    """Try each a moment after the one before, without awaiting it: a paused daemon still accepts.

    One that fails is tried again while another is undecided, and for `patience` seconds. Raises
    any refusal at once, and ConnectionLost once all have failed.
    """
    outcomes: SimpleQueue[tuple[Address, Login | Exception]] = SimpleQueue()
    is_over = threading.Event()

    def attempt(target: Address) -> None:
        try:
            outcomes.put((target, log_in(target)))
        except Exception as error:
            outcomes.put((target, error))
        if is_over.is_set():
            _discard(outcomes)

    started: dict[Address, float] = {}
    undecided, failures = set[Address](), dict[Address, Exception]()
    give_up_at = time.monotonic() + patience
    try:
        for target in cycle(targets):
            if target not in undecided:
                if target in started:
                    time.sleep(max(0.0, started[target] + _STAGGER - time.monotonic()))
                undecided.add(target)
                started[target] = time.monotonic()
                threading.Thread(
                    target=attempt, args=(target,), name="brokerd", daemon=True
                ).start()
            elif len(undecided) < len(targets):
                continue
            with suppress(Empty):
                tried, outcome = outcomes.get(timeout=_STAGGER)
                if not isinstance(outcome, Exception):
                    return tried, outcome
                if not isinstance(outcome, errors.ConnectionLost):
                    raise outcome
                undecided.remove(tried)
                failures[tried] = outcome
            if len(failures) == len(targets) and time.monotonic() >= give_up_at:
                break
    finally:
        is_over.set()
        _discard(outcomes)
    causes = " ".join(str(failures[target]).partition(" Is `")[0] for target in targets)
    raise errors.ConnectionLost(f"No node is the primary. {causes} Is the cluster running?")


def _discard(outcomes: SimpleQueue[tuple[Address, Login | Exception]]) -> None:
    with suppress(Empty):
        while True:
            if not isinstance(outcome := outcomes.get_nowait()[1], Exception):
                outcome[0].shut_down()
