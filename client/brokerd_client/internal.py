"""What brokerd's own commands need beyond the documented API. It may change in any release."""

from collections.abc import Callable
from typing import Any

from brokerd_client._api.base import client_of
from brokerd_client._api.transaction import core_of
from brokerd_client._core import searching
from brokerd_client._core.arguments import Time as Time
from brokerd_client._core.arguments import seconds as seconds
from brokerd_client._core.messaging import InternalTransaction as InternalTransaction
from brokerd_client._core.tsql import column_keys as column_keys
from brokerd_client._outbox import rows as outbox_rows
from brokerd_client._outbox import tables as outbox_tables
from brokerd_client._transport import awaiting
from brokerd_client._transport.blocking import drive as drive
from brokerd_client._transport.steps import Steps
from brokerd_client._transport.transport import BEATS_OF_SILENCE as BEATS_OF_SILENCE
from brokerd_client._worker.supervisor import run_until_signal as run_until_signal
from brokerd_client.awaiting import AsyncBroker
from brokerd_client.blocking import Broker, Transaction
from brokerd_protocol.framing import Frame

__all__ = ["outbox_rows", "outbox_tables", "searching"]


def transaction(broker: Broker) -> InternalTransaction:
    return InternalTransaction(client_of(broker).pool)


def ask(broker: Broker, op: str, /, **fields: object) -> Any:
    """Run an operation of the protocol that has no public call."""
    return drive(client_of(broker).ask({"op": op, **fields}))


async def ask_async(broker: AsyncBroker, op: Frame) -> Any:
    return await awaiting.drive(client_of(broker).ask(op))


async def search_async(
    broker: AsyncBroker, search: Callable[..., Steps[list[Frame]]], *arguments: object
) -> list[Frame]:
    """Run a function of `searching`, with filters that the public calls lack."""
    return await awaiting.drive(search(client_of(broker), *arguments))


def define(broker: Broker, op: str, /, **fields: object) -> None:
    """Run and commit a definition that has no public call."""
    drive(client_of(broker).define(op, **fields))


def script_page(tx: Transaction, /, **fields: object) -> Frame:
    """A page of output from the T-SQL session that `brokerd sql` keeps in this transaction."""
    page: Frame = drive(core_of(tx).ask({"op": "tsql", "script": True, **fields}))
    return page
