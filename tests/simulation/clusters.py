"""A cluster in the place of a machine: real nodes, on a log in memory."""

import asyncio
import shutil
from contextlib import asynccontextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

from brokerd.cluster import setup
from brokerd.cluster.errors import ClusterError
from brokerd.cluster.follower import Follower, Trimmed
from brokerd.cluster.keys import ClusterKey
from brokerd.cluster.node import Node
from brokerd.cluster.writer import LogWriter
from brokerd.daemon import DaemonError
from brokerd.runtime.replication import Deposed
from brokerd.runtime.stream import Stream
from brokerd.server.connection import Connection
from brokerd.sqlite.positions import MEMBER_FILE
from brokerd.store import replica
from simulation.history import Broken
from simulation.log import MemoryLog, Server
from simulation.machines import SECRET, Life, Machine
from simulation.network import owner

TIMEOUT = 2.0

_KEY = ClusterKey(bytes(32))
_RANDOM = ("membership", "setup", "snapshots", "writer")


class NodeLife(Life):
    node = None

    @property
    def runtime(self):
        return self.node and self.node.runtime


class NodeMachine(Machine):
    life_class, kept_files = NodeLife, (*Machine.kept_files, MEMBER_FILE)

    def __init__(self, cluster, place, **options):
        super().__init__(cluster.world, cluster.number, **options)
        self.cluster, self.name, self._files = cluster, f"node{place}", {}
        self.port += 10 * (place + 1)

    @property
    def is_primary(self):
        life = self.life
        return bool(life and not life.is_dead and life.node and life.node.status.is_primary)

    def lose_disk(self):
        self._files, self._synced = {}, None

    async def _live(self, life):
        owner.set(life)
        source = MemoryLog(self.cluster.log, self, TIMEOUT / 2, lambda: life.is_dead)
        chosen = {"node_name": self.name, "failover_timeout": TIMEOUT}
        node = life.node = Node(self._settings(life, chosen), source, _KEY, life.stopping, self.now)
        node.failure.add_done_callback(lambda failed: self._failed(life, failed.result()))
        running = asyncio.create_task(node.run(is_first_start=False))
        life.started.set()
        await asyncio.wait([running])
        if not running.cancelled() and (error := running.exception()):
            self._failed(life, error)
        elif not (life.stopping.is_set() or life.is_dead):
            self._restart(life, "handovers")

    def _failed(self, life, error):
        if life.is_dead:
            return
        if isinstance(error, Deposed):
            self._restart(life, "steps down")
        elif isinstance(error, ClusterError | DaemonError) and not life.disk.failing:
            self.world.fail(Broken(f"a node cannot go on: {error}"))
        elif life.disk.failing:
            self._restart(life, "ends for its disk")
        else:
            super()._failed(life, error)

    def _restart(self, life, why):
        """As the process does by replacing its program."""
        self.world.counts[why] += 1
        self.die("kill")
        self.world.exits.put_nowait(life)


class Cluster:
    """To clients, peers and checkers it is one machine."""

    def __init__(self, world, number, **options):
        self.world, self.number, chance = world, number, world.loop.chance
        self.nodes = [NodeMachine(self, n, **options) for n in range(chance.choice([2, 2, 3]))]
        self.ports = [node.port for node in self.nodes]
        self.link_address = ",".join(f"here:{port + 100}" for port in self.ports)

    @property
    def primary(self):
        """The node that serves, and whose claim is the newest."""
        serving = (node for node in self.nodes if node.is_primary)
        return next((node for node in serving if not self.is_deposed(node.life)), None)

    @property
    def engine(self):
        return self.primary.engine

    @property
    def life(self):
        return None

    def is_deposed(self, life):
        return life.runtime is not None and life.runtime.engine.epoch != self.log.last_claim

    def set(self, **values):
        for node in self.nodes:
            node.set(**values)

    async def start(self):
        loop = self.world.loop
        log = self.log = Server(loop.chance, self.world.fail, loop.delay)
        log.hastens_snapshots = "snapshots" in self.world.features
        log.page = loop.chance.choice([5, 2000, 2000])

        @asynccontextmanager
        async def open_log():
            yield MemoryLog(log)

        directory = self.world.new_directory()
        for name, content in {"admin.secret": SECRET, "server.pem": "unused"}.items():
            (directory / name).write_text(content)
        (directory / "broker.db").write_bytes(self.world.empty_store)
        with patch.object(ClusterKey, "read", lambda *_, **__: _KEY):
            await setup.initialise(SimpleNamespace(open=open_log), directory, None, (), False)
        first = self.nodes[0]
        first._files = {
            name: (directory / name).read_bytes() for name in ("broker.db", MEMBER_FILE)
        }
        await first.start()
        await self.await_primary()
        for node in self.nodes[1:]:
            await node.start()
        await asyncio.sleep(TIMEOUT / 4)  # for the primary to hear of the others

    async def await_primary(self, most=1000):
        for _ in range(int(most * 10)):
            if self.primary and self.primary.life not in self.world.loop.paused:
                return
            await asyncio.sleep(0.1)

    async def calm(self):
        log = self.log
        log.regain_replica()
        log.warns = log.loses = log.dawdles = 0.0
        log.is_down, log.cut_off = False, set()
        for life in list(self.world.loop.paused):
            self.world.loop.resume(life)
        while True:
            await self.await_primary()
            life = self.primary.life
            await asyncio.sleep(TIMEOUT / 2)
            if self.primary and self.primary.life is life and not life.node._successor.done():
                return

    async def compare_nodes(self):
        """Copies of the nodes' files, each brought to the same position, must have equal rows."""
        folders = []
        for node in self.nodes:
            running = node.life and not node.life.is_dead and node.life.node
            if running and (still := running._snapshotter.still):
                async with still():
                    folders.append(self.world.new_directory())
                    ignored = shutil.ignore_patterns("snapshot.*", "*-shm")
                    source = node.life.disk.directory
                    shutil.copytree(source, folders[-1], ignore=ignored, dirs_exist_ok=True)
        frozen = Server(self.log.chance, self.world.fail, lambda: 0)
        frozen.tables = self.log.tables.copy()
        found = set()
        for folder in folders:
            follower = Follower(MemoryLog(frozen), _KEY, frozen.tables.cluster, "copy", folder)
            try:
                while follower.head is None:
                    await follower.poll()
            except Trimmed:
                continue
            finally:
                follower.close()
            found.add(replica.digest(folder))
            self.world.counts["nodes compared"] += 1
        positions = [position for position, _ in found]
        if len(positions) != len(set(positions)):
            raise Broken(f"nodes at one position have different rows: {found}")

    async def stop(self, how):
        primary = self.primary
        for node in self.nodes:
            if node is not primary and node.life is not None:
                await node.stop(how)
        return await primary.stop(how)


def replacements(loop, noise):
    secrets = SimpleNamespace(token_bytes=noise.randbytes)

    def install(snapshot, directory, real=replica.install):
        real(snapshot, directory)
        owner.get().disk.rescan()
        owner.get().machine.world.counts["snapshots loaded"] += 1

    def marking(real):
        """Marks what a node says after another has taken over, which must never be heard."""

        def encode(stream, frame):
            life = owner.get()
            if isinstance(life, NodeLife) and life.machine.cluster.is_deposed(life):
                frame["is_stale"] = True
            return real(stream, frame)

        return encode

    async def append(writer, batch, real=LogWriter.append):
        position = await real(writer, batch)
        if (life := owner.get()).runtime is not None:
            life.durable = life.runtime.engine.changes.sealed.number
        return position

    return {
        "brokerd.cluster.writer.LogWriter.append": append,
        **{f"brokerd.cluster.{name}.secrets": secrets for name in _RANDOM},
        "brokerd.cluster.records.PART_SIZE": loop.chance.choice([1500, 2**20]),
        "brokerd.cluster.snapshots.SMALLEST_GAP": loop.chance.choice([5000, 20_000, 60_000]),
        "brokerd.cluster.snapshots._PAUSE_AFTER_FAULT": 1.0,
        "brokerd.cluster.standby.POLL": 0.15,
        "brokerd.runtime.stalls.Stalls.watching": lambda stalls: nullcontext(),
        "brokerd.runtime.stream.Stream.encode": marking(Stream.encode),
        "brokerd.server.connection.Connection.encode": marking(Connection.encode),
        "brokerd.security.certificate.make_own": lambda *_: None,
        "brokerd.store.replica.install": install,
    }
