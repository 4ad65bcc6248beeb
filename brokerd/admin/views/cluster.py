"""The view of a cluster's nodes, which is empty on a single daemon."""

from typing import Any

from brokerd.admin import cluster
from brokerd.admin.views.base import Page, PageRequest, View, page_of
from brokerd.runtime.replication import NodeStatus


async def _nodes(request: PageRequest) -> Page[NodeStatus]:
    return page_of(cluster.nodes(request.runtime), request)


VIEWS: dict[str, View[Any]] = {
    "cluster_nodes": View[NodeStatus](
        _nodes,
        name=lambda node: node.name,
        role=lambda node: node.role,
        log_position=lambda node: node.position,
        lag=lambda node: node.lag,
        silence=lambda node: node.silence,
        version=lambda node: node.version,
        address=lambda node: node.address,
        link_address=lambda node: node.link_address,
        problem=lambda node: node.problem,
    )
}
