"""What the groups of a broker's calls have in common."""

from brokerd_client._shared_commit.reconciliation import SharingClient
from brokerd_client._transport.connection import ConnectionPool


class BrokerBase:
    def __init__(self, pool: ConnectionPool) -> None:
        self._client = SharingClient(pool)

    @property
    def reconnect_timeout(self) -> float:
        return self._client.pool.reconnect_timeout

    @reconnect_timeout.setter
    def reconnect_timeout(self, seconds: float) -> None:
        self._client.pool.reconnect_timeout = seconds


def client_of(broker: BrokerBase) -> SharingClient:
    """The object behind a public broker."""
    return broker._client
