"""One seeded run: set up, work through a storm of faults, calm down, drain, and check."""

import asyncio
import hashlib
import itertools
import logging
import random
import re
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import brokerd_client as client
from brokerd.build import IS_COMPILED
from brokerd.store.check import find_faults
from simulation import bursts, cluster_faults, clusters, machines, ticks, tsql
from simulation.history import Broken, History
from simulation.network import Loop, owner
from simulation.storm import FAULTS, Storm
from simulation.work import (
    ASTRAY,
    FEATURES,
    SCHEMA,
    Operator,
    Program,
    insist,
    settle_orphans,
    tolerate,
)

_PATIENCE = 3000  # virtual seconds

#: Small values of these make a short run cross the borders that otherwise take millions.
_KNOBS = {
    "brokerd.engine.rules.maintenance.maintenance._SLICE": 2,
    "brokerd.engine.rules.dialogs.endpoints._CLEARING_SLICE": 1,
    "brokerd.engine.rules.maintenance.sweeps._SLICE": 2,
    "brokerd.admin.search.scanning._PAGE": 3,
    "brokerd.admin.search.repairing._AT_ONCE": 2,
    "brokerd.engine.state.boxes._STEP_SIZE": 2000,
    "brokerd.engine.state.cache._PAGE": 2,
    "brokerd.engine.state.changes._FOLD_SIZE": 4000,
    "brokerd.engine.state.changes._LARGEST_JOURNALED": 1500,
    "brokerd.engine.state.peers._RUNS_KEPT": 1,
    "brokerd.links.sending._WINDOW_RUNS": 2,
    "brokerd.runtime.runtime._LARGE_STEP": 2000,
    "brokerd.runtime.runtime._VALIDATION_BUDGET": 1,
    "brokerd.store.reader._RUN_PAGE_SIZE": 1,
    "brokerd.store.store._LARGE_BATCH": 1,
}


def simulate(seed, only=None, has_cluster=False):
    """Raises if a promise is broken. Otherwise returns a digest of the run, and what it did.

    `only` names the features and faults, which the seed would otherwise choose. There is then one
    machine, or two with "links". With "cluster", as with `has_cluster`, the first is a cluster.
    """
    loop = Loop(random.Random(seed))
    fast = "/dev/shm" if Path("/dev/shm").is_dir() else None
    has_cluster = has_cluster or "cluster" in (only or ())
    more = [clusters.replacements] * has_cluster
    with tempfile.TemporaryDirectory(dir=fast) as root, machines.replacements(loop, *more) as stack:
        logging.disable(logging.WARNING)
        stack.callback(logging.disable, logging.NOTSET)
        for knob, value in _KNOBS.items():
            if loop.chance.random() < 0.3:
                stack.enter_context(patch(knob, value))
        world = World(loop, Path(root).resolve(), only, has_cluster)
        if world.has_slices:
            for target, value in bursts.small_slices(loop, world.history).items():
                stack.enter_context(patch(target, value))
        log = logging.getLogger("brokerd")
        log.addFilter(world.check_log)
        stack.callback(log.removeFilter, world.check_log)
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(world.run())
        return world.digest.hexdigest(), world.counts


class World:
    def __init__(self, loop, root, only, has_cluster):
        self.loop, self.root, self.history = loop, root, History()
        chance = loop.chance
        features = FEATURES + ["snapshots"] * has_cluster
        faults = FAULTS + cluster_faults.FAULTS * has_cluster
        self.features = [name for name in features if chance.random() < 0.4]
        self.faults = [name for name in faults if chance.random() < 0.5]
        size = chance.choice([1, 1, 2]) if has_cluster else chance.randint(1, 3)
        if only is not None:
            size = 2 if "links" in only else 1
            self.features = [name for name in features if name in only]
            self.faults = [name for name in faults if name in only]
        self.empty_store = machines.empty_store(root)
        kinds = [clusters.Cluster if has_cluster else machines.Machine, *[machines.Machine] * 2]
        self.machines = [self._machine(kinds[number], number) for number in range(size)]
        self.cluster = self.machines[0] if has_cluster else None
        self.services = {m: [f"a{m.number}", f"b{m.number}"] for m in self.machines}
        self.targets = ["shared", *itertools.chain(*self.services.values())]
        if IS_COMPILED and "poison" in self.features:  # it needs a rule replaced
            self.features.remove("poison")
        self.has_tsql = "tsql" in self.features
        self.has_slices = "slices" in self.features
        if self.has_tsql:
            self.targets += [tsql.service_of(machine) for machine in self.machines] * 2
        self.stream_target = chance.choice(self.targets)
        self.dialogs = {machine: [] for machine in self.machines}
        self.subscribers, self.markers, self._spawned = {}, {}, []
        self.is_stormy = True
        self.power_switch = asyncio.Lock()  # held by whoever may stop or start a machine
        self.exits = asyncio.Queue()  # the incarnations that have ended themselves
        self.digest, self.counts = hashlib.blake2b(digest_size=8), Counter()
        self._directories = itertools.count()
        self._failure = None
        loop.on_frame = self._watch

    def new_directory(self):
        (directory := self.root / str(next(self._directories))).mkdir()
        return directory

    def spawn(self, work):
        self._spawned.append(self.loop.create_task(work))

    def trace(self, *event):
        self.digest.update(repr((self.loop.now, event)).encode())

    def fail(self, error):
        self._failure = self._failure or error
        self._main.cancel()

    def check_log(self, record):
        """The daemon survives most of its own faults, and only its log tells of them."""
        life = owner.get()
        if life is None or not (life.is_dead or life.disk.failing):
            error = record.exc_info and record.exc_info[1]
            self.fail(error or Broken(f"the daemon logged the error {record.getMessage()!r}"))
        return False

    async def run(self):
        self._main = asyncio.current_task()
        self.loop.set_exception_handler(self._on_exception)
        try:
            async with asyncio.timeout(_PATIENCE):
                await self._run()
        except TimeoutError:
            raise Broken("it never came to rest") from None
        except asyncio.CancelledError:
            if self._failure is None:  # Ctrl-C
                raise
            raise self._failure from None
        finally:
            self.loop.set_exception_handler(lambda *_: None)
            self._main = self.loop.create_future()
            for life in list(self.loop.paused):
                self.loop.resume(life)
            for machine in self.machines + (self.cluster.nodes if self.cluster else []):
                if machine.life is not None and machine.life.runtime is not None:
                    machine.life.runtime.fail(machines.Killed())

    def _on_exception(self, loop, details):
        """A killed daemon's timers still fire here, and may find its tasks cancelled."""
        life = details["handle"]._context.get(owner) if "handle" in details else None
        if life is None or not life.is_dead:
            self.fail(details.get("exception") or Broken(details["message"]))

    def _machine(self, kind, number):
        pick = self.loop.chance.choice
        return kind(
            self,
            number,
            cache_dialogs=pick([0, 4, 1000]),
            cache_bytes=pick([0, 2000, "1MiB"]),
            max_unwritten=pick([1000, "32MiB"]),
            client_timeout=pick(["2s", "20s"]),
            link_timeout="4s",
            link_retry_time="0.5s",
        )

    def _watch(self, end, frame):
        """The gate, seen from outside."""
        life = end.owner
        durable = max(life.durable, life.runtime.engine.history.epochs[-1][1])
        if frame.get("at", 0) > durable:
            self.fail(Broken(f"a {frame['t']!r} frame left before its state was on disk"))
        if "is_stale" in frame:
            self.fail(Broken(f"a deposed primary made a {frame['t']!r} frame, and it left"))
        if frame["t"] == "refusal" and re.match("down(?!.*in time)", frame["reason"]):
            self.fail(Broken(f"a link refused its peer: {frame['reason']}"))
        self.counts[f"{frame['t']} frames"] += 1
        self.counts["frames amid a sliced commit"] += bool(life.runtime.engine.applying)

    async def _run(self):
        for machine in self.machines:
            await machine.start()
        admins = {machine: await machines.connect(machine) for machine in self.machines}
        await self._define(admins)
        timed = admins.items() if "schedules" in self.features else ()
        for machine, admin in timed:
            await ticks.define(machine, admin)
        programs, brokers = [], list(admins.values())
        kind = tsql.SqlProgram if self.has_tsql else Program
        for machine in self.machines:
            for _ in range(2):
                brokers.append(await machines.connect(machine))
                programs += [kind(self, machine, brokers[-1]) for _ in range(2)]
        operators = [Operator(self, machine, admin).run() for machine, admin in admins.items()]
        readers = [
            bursts.follow(self, machine, admin, tolerate)
            for machine, admin in admins.items()
            if self.has_slices
        ]
        storm = Storm(self)
        supervisor = self.loop.create_task(storm.supervise())
        await asyncio.gather(self._work(programs), storm.run(), *operators, *readers)
        if self.cluster:
            self.loop.slowness = 0.0005
            await self.cluster.calm()
            await self.cluster.compare_nodes()
        await self._calm(admins)
        await asyncio.gather(*self._spawned)
        for machine, admin in timed:
            self.counts["ticks"] += await ticks.check(machine, admin)
        await self._drain(admins)
        supervisor.cancel()
        letters = [row for admin in admins.values() for row in await admin.view("dead_letters")]
        rows = set()
        for machine, admin in admins.items() if self.has_tsql else ():
            rows |= await tsql.read_back(self, machine, admin)
        self.history.check(letters, rows)
        self.counts["commits"] = sum(attempt.committed for attempt in self.history.attempts)
        self.counts["dead letters"] = len(letters)
        for broker in brokers:
            await broker.close()
        for machine in self.machines:
            await self._inspect(machine)

    async def _work(self, programs):
        count = 48 if self.has_tsql else 80  # a script is several
        count //= 2 if self.cluster else 1  # each node does the work again
        await asyncio.gather(*(program.run(count // len(programs)) for program in programs))
        self.is_stormy = False

    async def _define(self, admins):
        pick = self.loop.chance.choice
        for machine, admin in admins.items():
            for service in (*self.services[machine], "fixed"):
                await admin.create_service(service)
            await bursts.define(admin)
            await admin.create_message_type("json", validation="json")
            await admin.create_message_type("xml", validation="valid_xml", schema=SCHEMA)
            await admin.create_priority("p", 5, remote_service=pick(self.targets))
            await admin.create_topic("news")
            await admin.subscribe("news", "fixed")
            self.subscribers[machine] = len(self.machines)
            if self.has_tsql:
                await tsql.define(self, machine, admin)
        for host, guest in itertools.combinations(self.machines, 2):
            token = await admins[host].invite_link(f"m{guest.number}", allow=self._offered(host))
            await admins[guest].join_link(f"m{host.number}", token, allow=self._offered(guest))
            if pick([True, False]):
                await admins[host].alter_link(f"m{guest.number}", address=guest.link_address)
        for machine, other in itertools.permutations(self.machines, 2):
            admin, name = admins[machine], f"m{other.number}"
            await admin.alter_link(name, allow=["shared", "fixed"])
            await admin.create_route(f"shared{other.number}", f"link://{name}", service="shared")
            await admin.subscribe("news", "fixed", link=name)
        for machine, admin in admins.items():
            await admin.create_service("shared", queue=self.services[machine][0])

    def _offered(self, machine):
        return self.services[machine] + [tsql.service_of(machine)] * self.has_tsql

    async def _calm(self, admins):
        self.loop.slowness = 0.0005
        for end in [end for end in self.loop.ends if end.swallows or end.other.swallows]:
            end.swallows = False
            end.abort()
        for end in [end for end in self.loop.ends if end.other.is_closed]:
            end.abort()
        for machine, admin in admins.items():
            machine.set(disk_is_low=False)
            await insist(admin.alter_database, "master", enabled=True)
            for service in self.services[machine]:
                with suppress(client.ObjectExists):
                    await insist(admin.create_service, service)
                options = {"enabled": True, "max_messages": None, "poison": "backoff"}
                await insist(admin.alter_queue, service, retry_delay=None, **options)
            for other in self.machines:
                if other is not machine:
                    name = f"m{other.number}"
                    await insist(admin.alter_link, name, allow=self.services[machine])
                    await insist(
                        admin.alter_route, f"shared{other.number}", address=f"link://{name}"
                    )

    async def _drain(self, admins):
        """Receive everything and end every dialog, half of them at a time."""
        for round in range(40):
            left = []
            for machine, admin in admins.items():
                machine.set(clock_error=100_000 + 400 * round)  # past wherever it has been
                if "sharing" in self.features:
                    await settle_orphans(self, admin)
                if "redirects" in self.features:
                    await insist(admin.redirect, ASTRAY, "fixed")
                for row in await insist(admin.view, "failing_messages", is_parked=True):
                    with suppress(client.UnknownObject):
                        await insist(admin.retry, row["id"])
                for queue in (*self.services[machine], "fixed", bursts.QUEUE):
                    while await self._take(machine, admin, queue):
                        pass
                if self.has_tsql:
                    await tsql.await_readers(machine, admin)
                rows = await insist(admin.view, "conversation_endpoints", is_one_way=False)
                for row in rows[:: 2 if round < 2 else 1]:
                    with suppress(client.BrokerError):
                        async with admin.transaction() as tx:
                            await tx.end(row["conversation_handle"])
            await asyncio.sleep(1.1)
            for admin in admins.values():
                left += await insist(admin.view, "conversation_endpoints")
                left += await insist(admin.view, "transmission_summary")
                left += await insist(admin.view, "prepared_transactions")
                left += await insist(admin.view, "links", state="held")
            if not left:
                return
        raise Broken(f"with no faults left, this did not drain: {left[-3:]}")

    async def _take(self, machine, admin, queue):
        attempt, found = self.history.begin(), [None]
        try:
            async with admin.transaction() as tx:
                found = await tx.receive(queue, groups=100)
                attempt.received = [(self.history.tick(), machine.number, m) for m in found]
            attempt.committed = True
        except client.ConnectionLost:
            pass
        return found

    async def _inspect(self, machine):
        await asyncio.sleep(0.05)
        engine = machine.engine
        in_memory = (
            engine.locks.holders,
            engine.waits.watchers,
            engine.transmission.destinations,
            engine.prepared,
            engine.applying,
            engine.remainders,
            engine.transmission.turns,
        )
        if any(in_memory) or engine.boxes.cached_size or engine.pending:
            raise Broken(f"memory has leaked: {in_memory}, {engine.boxes.cached_size} bytes")
        directory = await machine.stop("term")
        if faults := find_faults(directory / "broker.db"):
            raise Broken(f"the store is unsound: {faults}")
        rows = {name: machines.count_rows(directory, name) for name in ("endpoints", "runs")}
        if any(rows.values()):
            raise Broken(f"rows have leaked: {rows}")
