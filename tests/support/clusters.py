"""What the tests of clusters and the bank share."""

import asyncio
import os
from contextlib import closing, suppress
from pathlib import Path

from brokerd.cluster.follower import Follower
from brokerd.cluster.keys import ClusterKey
from brokerd.cluster.log import Kind
from brokerd.cluster.membership import Membership
from brokerd.cluster.postgres import PostgresLog
from brokerd.cluster.writer import LogWriter
from brokerd.runtime.replication import Deposed
from brokerd.store import replica
from brokerd.store.check import find_faults


def let_nodes_import_support():
    """So that a node can be one of the altered versions in this folder."""
    known = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    paths = dict.fromkeys(filter(None, [str(Path(__file__).parents[1]), *known]))
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)


def survey(cluster):
    async def ask():
        log = PostgresLog(cluster.postgres, cluster.name, False, 30)
        try:
            return await log.survey(None)
        finally:
            await log.close()

    return asyncio.run(ask())


def common_digest(cluster):
    """Kills the nodes, brings each one's files to the log's end, and requires equal rows."""

    async def catch_up():
        log, key = (
            PostgresLog(cluster.postgres, cluster.name, False, 30),
            ClusterKey.read(cluster.key),
        )
        writer = None
        while writer is None:  # a dead primary's last append may still land
            with suppress(Deposed):
                writer = await LogWriter.claim(log, key, (await log.read(0, 0)).head, "test", 30)
        await writer.mark(Kind.BEAT)
        for node in cluster.nodes:
            terms = log, key, Membership.read(node.data).cluster, node.name, node.data
            with closing(Follower(*terms)) as follower:
                while follower.head is None:
                    await follower.poll()
        await log.close()

    cluster.kill()
    asyncio.run(catch_up())
    for node in cluster.nodes:
        assert find_faults(node.data / "broker.db") == []
    digests = {replica.digest(node.data) for node in cluster.nodes}
    assert len(digests) == 1, digests
    return digests.pop()
