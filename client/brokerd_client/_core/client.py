"""Calls that run in a transaction of their own, which the user never sees."""

import logging
from contextlib import suppress
from typing import Any

from brokerd_client._api.transaction import Verbs
from brokerd_client._core.arguments import Time, seconds, without_none
from brokerd_client._shared_commit.reconciliation import Housekeeping
from brokerd_client._transport.connection import Line
from brokerd_client._transport.steps import Steps
from brokerd_protocol import errors
from brokerd_protocol.framing import Frame

log = logging.getLogger("brokerd_client")

#: What is dropped is gone at once, so its caller need not sit through a long clearing.
DROP_PATIENCE = 2.0


class Errand(Verbs):
    _names_calls = False


class Errands:
    def __init__(self, line: Line, reconnect_timeout: Time) -> None:
        self.reconnect_timeout = seconds("reconnect_timeout", reconnect_timeout) or 0.0
        self._limits: Frame = line.welcome
        self._housekeeping = Housekeeping()
        self._owed: list[dict[str, Any]] = []  # how shared commits ended, yet to be told
        self._warned_at: dict[str, float] = {}

    def _borrow(self) -> Line:
        raise NotImplementedError

    def _give_back(self, line: Line) -> None:
        self._limits = line.welcome or self._limits

    def _send_owed(self) -> Steps[None]:
        """Before any other request, which might wait for those commits' groups or overtake them.

        Each stays listed until it is answered, so concurrent requests repeat it and none passes it.
        """
        for op in self._owed.copy():
            try:
                yield from self._look(op)
            except (errors.ConnectionLost, errors.TooManyConnections):
                raise
            except errors.BrokerError as error:
                log.warning("The daemon refused to hear how a shared commit ended: %s", error)
            with suppress(ValueError):  # a concurrent request has sent it too
                self._owed.remove(op)

    def _define(self, op: str, /, **fields: Any) -> Steps[None]:
        errand = Errand(self)
        errand._defer(without_none(**fields) | {"op": op})
        yield from errand._commit()

    def _sweep(
        self, op: str, patience: float | None = None, /, **fields: Any
    ) -> Steps[dict[str, int] | None]:
        errand = Errand(self)
        errand._defer(without_none(**fields) | {"op": op})
        try:
            counts: dict[str, int] | None = yield from errand._commit(
                {"op": "await_sweep", "timeout": patience}
            )
        finally:
            errand._end(cancel=True)
        return counts

    def _look(self, op: dict[str, Any]) -> Steps[Any]:
        errand = Errand(self)
        try:
            return (yield from errand._ask(op))
        finally:
            errand._end(cancel=True)
