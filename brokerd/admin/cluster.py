"""What an operator sees and asks of a cluster, through its primary."""

from brokerd.engine.state.transaction import Transaction
from brokerd.runtime.replication import NodeStatus
from brokerd.runtime.runtime import Runtime
from brokerd_protocol import errors
from brokerd_protocol import operations as ops


def nodes(runtime: Runtime) -> list[NodeStatus]:
    return [] if runtime.replication is None else runtime.replication.status.nodes


def describe(runtime: Runtime) -> dict[str, object] | None:
    if runtime.replication is None:
        return None
    status = runtime.replication.status
    listed = [node._asdict() for node in status.nodes]
    return {
        "name": status.name,
        "primary": status.node,
        "log_size": status.log_size,
        "nodes": listed,
    }


async def switch(runtime: Runtime, tx: Transaction, op: ops.SwitchPrimary) -> None:
    if runtime.replication is None:
        raise errors.NotSupported("This is a single daemon, not a cluster. Check the URL.")
    await runtime.replication.switch(op.node)
