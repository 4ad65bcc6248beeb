"""The faults: most strike at a random time, and some at a write or a sync."""

import asyncio
import itertools
from contextlib import suppress

from simulation import cluster_faults

FAULTS = (
    "kill power term write sync cut black_hole slow repeat clock low_disk full_tables midway aimed"
).split()

#: A T-SQL commit syncs the store, the table file, and the store again.
POINTS = [
    f"{side} the sync of {stage}"
    for stage in ("a prepare", "the tables", "a settling")
    for side in ("before", "after")
]
_OTHER_POINTS = ["before the sync of a batch", "after the sync of a batch"]
_AIMABLE = ("kill", "kill", "power", "power", "sync", "term", "cut")


class Storm:
    def __init__(self, world):
        self.world, self.loop, self.chance = world, world.loop, world.loop.chance

    async def run(self):
        world, chance = self.world, self.chance
        faults = [fault for fault in world.faults if fault != "aimed"]
        if "aimed" in world.faults and not world.cluster:  # whose nodes do not sync each commit
            faults += ["aimed"] * (1 + 2 * len(faults) * world.has_tsql)
        in_cluster = world.cluster and cluster_faults.ClusterFaults(self, world.cluster)
        while world.is_stormy and faults:
            await asyncio.sleep(chance.expovariate(4))
            async with world.power_switch:
                fault, machine = chance.choice(faults), chance.choice(world.machines)
                if fault in cluster_faults.FAULTS:
                    self._note(fault)
                    await getattr(in_cluster, fault)(in_cluster.victim())
                else:
                    await self._inflict(
                        fault, in_cluster.victim() if machine is world.cluster else machine
                    )
            if in_cluster:
                await in_cluster.let_work()

    async def supervise(self):
        """Start a daemon again when it has ended itself, as systemd would."""
        while True:
            life = await self.world.exits.get()
            self._note("a daemon that ended itself")
            async with self.world.power_switch:
                if life.machine.life is life:
                    await self.restart(life.machine, "kill")

    async def _inflict(self, fault, machine):
        loop, chance = self.loop, self.chance
        end = chance.choice(list(loop.ends)) if loop.ends else None
        self._note(fault)
        if fault in ("kill", "power", "term", "write", "sync"):
            await self.restart(machine, fault)
            await asyncio.sleep(0.3)
        elif fault == "midway":
            await self._interrupt(machine)
        elif fault == "aimed":
            await self._aim(machine)
        elif fault == "cut" and end:
            end.abort()
        elif fault == "black_hole" and end:
            end.swallows = True
            await asyncio.sleep(1)
        elif fault == "slow":
            loop.slowness = chance.choice([0.0002, 0.001, 0.02])
        elif fault == "repeat":
            loop.repeats = chance.choice([0, 0.2])
        elif fault == "clock":
            machine.clock_error += chance.choice([-600, -1, 1, 150, 600])
        elif fault == "low_disk":
            machine.disk_is_low = chance.random() < 0.3
        elif fault == "full_tables":
            machine.life.disk.tables_are_full = True
            await asyncio.sleep(chance.choice([0.05, 0.5]))
            machine.life.disk.tables_are_full = False

    def _note(self, fault):
        self.world.trace(fault)
        self.world.counts[fault] += 1

    async def restart(self, machine, how):
        """A start may itself be cut short."""
        while True:
            await machine.stop(how)
            await asyncio.sleep(self.chance.choice([0, 0.1, 1]))
            if "midway" not in self.world.faults or self.chance.random() < 0.7:
                await machine.start()
                return
            await machine.start(lambda: self._arm(machine, 30))
            machine.life.disk.on_access = lambda: None
            if not machine.life.is_dead:
                return
            self._note("in a start")
            how = "kill"

    async def _interrupt(self, machine):
        """Strike between two writes, as in a commit or a checkpoint."""
        await _at_most_a_second(self._arm(machine, 150))
        await self.restart(machine, "kill")
        await asyncio.sleep(0.3)

    def _arm(self, machine, most):
        """The machine dies at one of its next writes and syncs, which sets the event returned."""
        how, struck = self.chance.choice(["kill", "power"]), asyncio.Event()
        left = itertools.count(self.chance.randrange(most), -1)

        def on_access():
            if next(left) == 0:
                machine.die(how)
                struck.set()

        machine.life.disk.on_access = on_access
        return struck

    async def _aim(self, machine):
        """Strike at one point of the next commit, and perhaps again in the recovery."""
        pick = self.chance.choice
        point = pick(POINTS if self.world.has_tsql else _OTHER_POINTS)
        how = pick([f for f in _AIMABLE if f in self.world.faults] or _AIMABLE)
        if not await self._strike(machine, how, lambda reached: reached == point):
            return
        self._note(point)
        if how == "cut":
            return
        await self.restart(machine, how)
        # A kill before a sync leaves a commit that the start can read, and a power loss can undo.
        is_exposed = how == "kill" and point.startswith("before")
        if is_exposed or self.chance.random() < 0.2:
            how, side = pick(["kill", "power"]), pick(["before", "after"])
            if is_exposed:
                how, side = "power", "after"
            if await self._strike(machine, how, lambda reached: reached.startswith(side)):
                self._note("in a recovery")
                await self.restart(machine, how)

    async def _strike(self, machine, how, is_wanted):
        """Returns whether a wanted point came in time."""
        life, struck, is_settling = machine.life, asyncio.Event(), False

        def on_commit(name, is_synced):
            nonlocal is_settling
            if name.startswith("tables/"):
                stage, is_settling = "the tables", is_synced
            elif is_settling:
                stage, is_settling = "a settling", not is_synced
            else:
                stage = "a prepare" if machine.is_preparing_tables else "a batch"
            point = f"{'after' if is_synced else 'before'} the sync of {stage}"
            if struck.is_set() or not is_wanted(point):
                return
            struck.set()
            if how in ("kill", "power"):
                machine.die(how)
            elif how == "sync":
                life.disk.failing = how
            elif how == "cut":
                for end in [e for e in self.loop.ends if e.owner is life and e.context is None]:
                    end.abort()

        life.disk.on_commit = on_commit
        await _at_most_a_second(struck)
        life.disk.on_commit = lambda name, is_synced: None
        return struck.is_set()


async def _at_most_a_second(event):
    with suppress(TimeoutError):
        async with asyncio.timeout(1):
            await event.wait()
