"""Who the nodes are, from their reports. Nothing here decides what is safe."""

import hmac
import socket
from collections.abc import Sequence

from brokerd.cluster.keys import ClusterKey
from brokerd.cluster.log import Overview, Report
from brokerd.runtime.replication import GONE, PRIMARY, STANDBY, NodeStatus
from brokerd.settings import Address, Settings
from brokerd_protocol import DEFAULT_PORT, errors

#: Seconds without a report, after which a node counts as gone and its name as free.
GONE_AFTER = 4.0

#: The problem in a node's last report.
STOPPED = "stopped"

_MOST_LAG_TO_SWITCH = 2.0


def node_name(settings: Settings, listening: Address) -> str:
    """Nodes on one machine differ in their ports."""
    port = "" if listening.port == DEFAULT_PORT else f":{listening.port}"
    return settings.node_name or socket.gethostname() + port


def signature(key: ClusterKey, address: str, link_address: str | None) -> bytes:
    return key.sign(f"{address} {link_address}")


def nodes_of(overview: Overview, key: ClusterKey | None) -> list[NodeStatus]:
    """With the key, a report that no node has signed is left out."""
    return [
        NodeStatus(
            one.name,
            _role(one, age, overview),
            one.position,
            one.lag,
            age,
            one.version,
            one.address,
            one.link_address,
            None if one.problem == STOPPED else one.problem,
        )
        for one, age in overview.nodes
        if key is None or _is_signed(one, key)
    ]


def primary_of(overview: Overview) -> str | None:
    serving = (node.name for node in nodes_of(overview, None) if node.role == PRIMARY)
    return None if overview.halted else next(serving, None)


def check_successor(nodes: Sequence[NodeStatus], name: str) -> None:
    """Raises unless the node is the primary already, or could take over at once."""
    node = next((node for node in nodes if node.name == name), None)
    if node is None:
        known = ", ".join(node.name for node in nodes)
        raise errors.UnknownObject(f"There is no node {name[:128]!r}. The nodes are: {known}.")
    if node.role == GONE:
        said = "It is not running. Start it first."
    elif node.role == STANDBY and node.problem is not None:
        said = node.problem
    elif node.role == STANDBY and node.lag > _MOST_LAG_TO_SWITCH:
        said = f"It is {node.lag:.0f} s behind. Let it catch up first."
    else:
        return
    raise errors.InvalidArgument(f"The node {name!r} cannot take over. {said}")


def _role(report: Report, age: float, overview: Overview) -> str:
    if age > GONE_AFTER or report.problem == STOPPED:
        return GONE
    return PRIMARY if report.epoch == overview.head.epoch else STANDBY


def _is_signed(report: Report, key: ClusterKey) -> bool:
    expected = signature(key, report.address, report.link_address)
    return hmac.compare_digest(report.signature, expected)
