"""The faults of a cluster. Most last for a while, and so overlap with the next."""

import asyncio
from contextlib import suppress

from brokerd.cluster.log import Kind
from brokerd_client import BrokerError
from simulation.clusters import TIMEOUT

FAULTS = (
    "pause partition lost_disk switch log_failover log_down log_loses log_dawdles at_append sleeper"
).split()


class ClusterFaults:
    def __init__(self, storm, cluster):
        self.storm, self.cluster, self.log = storm, cluster, cluster.log
        self.loop, self.chance = storm.loop, storm.chance

    def victim(self):
        primary = self.chance.random() < 0.7 and self.cluster.primary
        return primary or self.chance.choice(self.cluster.nodes)

    async def let_work(self):
        """Usually wait for a primary, or nothing would ever commit."""
        if self.chance.random() < 0.8:
            await self.cluster.await_primary(3 * TIMEOUT)

    def _a_while(self):
        return TIMEOUT * self.chance.choice([0.1, 0.9, 1.1, 1.5, 3])

    async def pause(self, node, seconds=None):
        self._pause(node, seconds or self._a_while())

    def _pause(self, node, seconds):
        if (life := node.life) is not None and not life.is_dead:
            self.loop.paused.setdefault(life, [])
            self.loop.call_later(seconds, self.loop.resume, life)

    async def partition(self, node):
        """From the log, and perhaps from its clients and peers too."""
        self._cut_off(node)
        if self.chance.random() < 0.3:
            for end in [end for end in self.loop.ends if end.owner is node.life]:
                end.swallows = end.other.swallows = True

    def _cut_off(self, node):
        self.log.cut_off.add(node)
        self.loop.call_later(self._a_while(), lambda: self.log.cut_off.discard(node))

    async def lost_disk(self, node):
        await node.stop("power")
        node.lose_disk()
        await node.start()

    async def switch(self, node):
        if primary := self.cluster.primary:
            await asyncio.sleep(0)
            with suppress(BrokerError):
                primary.life.node.switch(self.chance.choice(self.cluster.nodes).name)

    async def log_failover(self, node):
        """The replica falls behind, commits wait or are told so, and then it is promoted."""
        self.log.warns = self.chance.choice([0, 0.3, 1])
        self.log.lose_replica()
        await asyncio.sleep(self.chance.choice([0.02, 0.3, 1.2, 3]))
        self.log.fail_over() if self.chance.random() < 0.8 else self.log.regain_replica()

    async def log_down(self, node):
        self.log.is_down = True
        await asyncio.sleep(self._a_while())
        self.log.is_down = False

    async def log_loses(self, node):
        self.log.loses = 0.05
        self.loop.call_later(self._a_while(), setattr, self.log, "loses", 0.0)

    async def log_dawdles(self, node):
        self.log.dawdles = 0.05
        self.loop.call_later(self._a_while(), setattr, self.log, "dawdles", 0.0)

    async def at_append(self, node):
        """Strike just before a record is stored, or before its writer hears that it was."""
        kinds = self.chance.choice([[Kind.BATCH], [Kind.BATCH], [Kind.PART, Kind.CLAIM]])
        when, how = self.chance.random() < 0.6, self.chance.choice(["die", "die", "pause", "cut"])
        must_prepare = self.storm.world.has_tsql and self.chance.random() < 0.6
        struck = []

        def strike(caller, name, record, is_done):
            if name != "append" or struck or is_done != when or record.kind not in kinds:
                return
            if caller.life is None or (must_prepare and not caller.is_preparing_tables):
                return
            struck.append(caller)
            if how == "die":
                caller.die(self.chance.choice(["kill", "power"]))
                self.storm.world.exits.put_nowait(caller.life)
            else:
                self._pause(caller, self._a_while()) if how == "pause" else self._cut_off(caller)

        await self._watch(strike, lambda: struck, 1)

    async def sleeper(self, node):
        """A standby that has seen a claim at the log's end sleeps until that has been trimmed."""
        seen, sleepers = [], []

        def strike(caller, name, subject, is_done):
            if is_done and name == "append" and subject.kind == Kind.CLAIM and not seen:
                seen.append(caller)
                self._pause(caller, TIMEOUT / 3)
            elif is_done and name == "read" and subject.head.kind == Kind.CLAIM and not sleepers:
                if seen and caller in seen[1:]:
                    sleepers.append((caller.life, subject.head.number))
                    self._pause(caller, 10 * TIMEOUT)
                seen.extend([caller] * bool(seen))

        if primary := self.cluster.primary:
            await self.storm.restart(primary, "kill")
            await self._watch(strike, lambda: sleepers, 2 * TIMEOUT)
        for life, claim in sleepers:
            await self._watch(
                lambda *_: None, lambda at=claim: self.log.tables.trimmed > at + 2, 10
            )
            self.loop.resume(life)

    async def _watch(self, on_call, is_done, seconds):
        self.log.on_call = on_call
        for _ in range(int(seconds * 10)):
            if is_done():
                break
            await asyncio.sleep(0.1)
        self.log.on_call = lambda *_: None
