"""The real daemon and the real async client, with their threads and sockets replaced."""

import asyncio
import functools
import itertools
import random
import shutil
import sqlite3
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest.mock import patch

from cryptography.hazmat.primitives.asymmetric import ed25519

from brokerd import daemon, settings
from brokerd.engine import validation
from brokerd.engine.rules.delivery import arrival
from brokerd.racing import first_of
from brokerd.runtime.poison import POISON_FILE
from brokerd.security import identity
from brokerd.store import StoreFault, files, store
from brokerd_client import AsyncBroker, ConnectionLost, address
from brokerd_client._transport import awaiting
from brokerd_protocol import framing
from simulation.disk import Disk
from simulation.history import Broken, number_of
from simulation.network import owner
from simulation.work import POISON, SHARED_TABLE

_START = 1_800_000_000.0
_RESERVE = 16 * 1024 * 1024
_MOST_POISONINGS = 10  # a message comes anew when it is retried, or after a clean stop
SECRET = "secret"


class Life:
    """One incarnation of a daemon."""

    runtime = None

    def __init__(self, machine, disk):
        self.machine, self.disk, self.durable = machine, disk, 0
        self.tasks, self.is_dead = {}, False
        self.started, self.stopping, self.failed = asyncio.Event(), asyncio.Event(), asyncio.Event()


class Machine:
    """A daemon's place. Each start is a new incarnation, on what the disk has kept."""

    life_class, kept_files = Life, (POISON_FILE,)

    def __init__(self, world, number, **options):
        self.world, self.number, self.options = world, number, options
        self.port = 100 + number
        self.clock_error = 0.0
        self.disk_is_low = False
        self.life = None
        self._files = {"broker.db": world.empty_store}
        self._synced, self._unsynced = None, {}
        self._poisonings = Counter()  # by message

    @property
    def engine(self):
        return self.life.runtime.engine

    @property
    def ports(self):
        return [self.port]

    @property
    def link_address(self):
        return f"here:{self.port + 100}"

    @property
    def is_preparing_tables(self):
        prepared = self.engine.prepared if self.life.runtime else {}
        return any(entry.table != SHARED_TABLE for entry in prepared.values())

    def set(self, **values):
        vars(self).update(values)

    async def start(self, prepare=lambda: None):
        """`prepare` is called once there is a disk, and before the daemon touches it."""
        directory = self.world.new_directory()
        for name, content in self._files.items():
            (directory / name).parent.mkdir(exist_ok=True)
            (directory / name).write_bytes(content)
        disk = Disk(directory)
        if self._synced is not None:
            disk.synced, disk.unsynced = self._synced, self._unsynced
        life = self.life = self.life_class(self, disk)
        prepare()
        life.task = asyncio.create_task(self._live(life))
        await life.started.wait()

    async def stop(self, how):
        """`how` is "term", "kill", "power", or "write" or "sync" for a disk that fails."""
        life, loop = self.life, self.world.loop
        loop.resume(life)
        if how in ("write", "sync"):
            life.disk.failing = how
            with suppress(TimeoutError):
                await asyncio.wait_for(life.failed.wait(), 1)
            how = loop.chance.choice(["kill", "power"])
        elif how == "term" and not life.is_dead:
            life.stopping.set()
            failed = asyncio.create_task(life.failed.wait())
            await asyncio.wait([life.task, failed], return_when=asyncio.FIRST_COMPLETED)
            failed.cancel()
        self.die(how)
        while tasks := list(life.tasks):
            for task in tasks:
                task.cancel()
            await asyncio.sleep(0)
            await asyncio.gather(*filter(asyncio.Task.done, tasks), return_exceptions=True)
        life.stopping.set()
        await asyncio.wait([life.task])
        life.disk.detach()
        self.life = None
        return life.disk.directory

    def die(self, how):
        """At once, even within a sync. What it does from now on reaches no disk and no one."""
        life, loop = self.life, self.world.loop
        if life.is_dead:
            return
        life.is_dead, disk = True, life.disk
        life.failed.set()
        loop.resume(life)
        if how == "power":
            self._files, self._synced = disk.after_power_loss(loop.chance), None
        else:
            self._files = disk.after_kill()
            self._synced = {name: bytearray(disk.synced[name]) for name in self._files}
            self._unsynced = {name: list(disk.unsynced.get(name, ())) for name in self._files}
        self.world.trace({name: len(content) for name, content in self._files.items()})
        for name in self.kept_files:
            if (disk.directory / name).exists():
                self._files[name] = (disk.directory / name).read_bytes()
        if life.runtime is not None:
            self.world.counts["deaths amid a sliced commit"] += bool(self.engine.applying)
            life.runtime.fail(Killed())
        for end in [end for end in loop.ends if end.owner is life]:
            end.swallows = end.swallows or how == "power"
            end.abort()

    def now(self):
        return int((_START + self.world.loop.now + self.clock_error) * 1000)

    def _settings(self, life, own):
        places = {"listen": f"here:{self.port}", "link": self.link_address, "http": "off"}
        chosen = places | {"data": life.disk.directory, "disk_reserve": _RESERVE} | self.options
        return settings.Settings(**{k: settings.parse(k, v) for k, v in (chosen | own).items()})

    async def _live(self, life):
        owner.set(life)
        try:
            async with daemon.running(self._settings(life, {}), self.now) as running:
                life.runtime = running.runtime
                life.runtime.failure.add_done_callback(lambda f: self._failed(life, f.result()))
                if life.is_dead:
                    life.runtime.fail(Killed())
                life.started.set()
                await life.stopping.wait()
        except Exception as error:
            refused = isinstance(error, daemon.DaemonError) and life.runtime is None
            self._failed(life, Broken(f"it cannot start again: {error}") if refused else error)

    def _failed(self, life, error):
        life.failed.set()
        if life.is_dead or (life.disk.failing and isinstance(error, StoreFault)):
            return
        if not isinstance(error, Poisoned):
            self.world.fail(error)
            return
        self.die("kill")
        self.world.exits.put_nowait(life)
        self._poisonings[number := error.args[0]] += 1
        if self._poisonings[number] > _MOST_POISONINGS:
            self.world.fail(Broken(f"message {number} ends the daemon again and again"))


class Killed(Exception):
    pass


class Poisoned(Exception):
    """Stands for a bug that the delivery of one message meets."""


def _admit_or_raise(engine, to, run, start, *rest, admit=arrival.admit):
    """It raises last, when memory is already changed."""
    done, rejection = admit(engine, to, run, start, *rest)
    for body in run.bodies[start : start + done]:
        if POISON.encode() in body[:40]:
            raise Poisoned(number_of(body))
    return done, rejection


_templates = []


def empty_store(root):
    if not _templates:
        (root / "template").mkdir()
        files.create_if_missing(root / "template" / "broker.db")
        _templates.append((root / "template" / "broker.db").read_bytes())
        shutil.rmtree(root / "template")
    return _templates[0]


class _WatchedConnection(store._Connection):
    """Notes what is really on disk, whether the loop commits or the thread."""

    def commit(self):
        super().commit()
        if (life := owner.get()) and life.runtime is not None:
            life.durable = life.runtime.engine.changes.sealed.number


class _InlineDatabase:
    """aiosqlite without its thread. A crash can fall before a commit's sync, or after it."""

    def __init__(self, raw):
        self._raw = raw

    @classmethod
    async def connect(cls, path, factory, **options):
        return cls(factory(path, **options))

    async def executescript(self, script):
        self._raw.executescript(script)

    async def execute(self, sql, row):
        self._raw.execute(sql, row)

    async def execute_fetchall(self, sql):
        return await self._on_thread(lambda: self._raw.execute(sql).fetchall())

    async def commit(self):
        await self._on_thread(self._raw.commit)

    async def close(self):
        self._raw.close()

    async def _on_thread(self, job):
        loop = asyncio.get_running_loop()
        await asyncio.sleep(loop.delay())
        result = job()
        await asyncio.sleep(loop.delay())
        return result


class _InlineValidator:
    def __init__(self, timeout):
        self.running = set()

    async def run(self, check):
        await asyncio.sleep(20 * asyncio.get_running_loop().delay())
        return list(
            validation.verdicts(check.validation, check.schema, check.bodies, check.encoding)
        )

    async def stop(self):
        pass


@functools.cache
def _identity(instance, serial):
    """Ed25519 signs alike each time, so the same seed puts the same bytes on the wire."""
    key = ed25519.Ed25519PrivateKey.from_private_bytes(instance + serial)
    draft = identity._draft(instance, serial, key).not_valid_before(
        datetime(2000, 1, 1, tzinfo=UTC)
    )
    return identity._result(draft.not_valid_after(datetime(2100, 1, 1)).sign(key, None), key)


def _disk_usage(directory):
    life = owner.get()
    return SimpleNamespace(free=_RESERVE // 2 if life and life.machine.disk_is_low else 2**40)


def _clocks_of_tsql(loop, stopwatch):
    clock = SimpleNamespace(**vars(time) | {"monotonic": loop.time, "perf_counter": stopwatch})
    return {
        f"{name}.{attribute}": virtual
        for name, module in list(sys.modules.items())
        if name.startswith(("brokerd.sql.", "brokerd.tables."))
        for attribute, real, virtual in (
            ("time", time, clock),
            ("perf_counter", time.perf_counter, stopwatch),
        )
        if vars(module).get(attribute) is real
    }


def replacements(loop, more=lambda loop, noise: {}):
    """Everything that would touch a real thread, socket, clock or source of randomness."""
    chance, serials = loop.chance, iter(range(1, 1000))
    noise = random.Random(chance.random())

    def generate(instance=None):
        serial = next(serials).to_bytes(16)
        return _identity(instance or serial, serial)

    def context(certificate, secret, *rest):
        return SimpleNamespace(certificate=certificate, pinned=rest[0])

    clock = SimpleNamespace(monotonic=loop.time, time_ns=lambda: int((_START + loop.now) * 1e9))
    secrets = SimpleNamespace(token_bytes=noise.randbytes, token_urlsafe=lambda size: SECRET)
    # Each look at the stopwatch takes time, so batches give way and queries move to the thread.
    stopwatch = itertools.count(0.0, chance.choice([0, 0.0003, 0.003])).__next__
    stack = ExitStack()
    for target, value in {
        "aiosqlite.connect": _InlineDatabase.connect,
        "brokerd.ports._bind": lambda wanted, *rest: loop.bind(wanted),
        "brokerd.daemon.secrets": secrets,
        "brokerd.daemon.write_private": lambda path, line: None,
        "brokerd.engine.rules.delivery.arrival.admit": _admit_or_raise,
        # Sets of these give the order of rows, and so the pages that are written and freed.
        "brokerd.engine.state.entities.Endpoint.__hash__": lambda one: int.from_bytes(one.handle),
        "brokerd.engine.state.entities.Group.__hash__": lambda one: int.from_bytes(one.id),
        "brokerd.links.pairing.token_bytes": noise.randbytes,
        "brokerd.links.manager.random": noise,
        "brokerd.runtime.checks.Validator": _InlineValidator,
        "brokerd.security.admin.secrets": secrets,
        "brokerd.security.admin.write_private": lambda path, line: None,
        "brokerd.security.identity.generate": generate,
        "brokerd.security.tls.for_accepting": context,
        "brokerd.security.tls.for_dialling": context,
        "brokerd.sql.interpreter.session_functions.random": noise,
        "brokerd.tables.pace.Pace.book": lambda *slice: 0.0,  # a rest would block the one thread
        "brokerd.store.space._BALLAST": 0,
        "brokerd.store.space._LOG_SIZE": 160 * 1024,  # so that checkpoints happen, and files shrink
        "brokerd.store.space.shutil": SimpleNamespace(disk_usage=_disk_usage),
        "brokerd.sync_time._QUICK": chance.choice([0, 0, 1000]),
        "brokerd.store.store._Connection": _WatchedConnection,
        "brokerd_client._core.arguments.os": SimpleNamespace(urandom=noise.randbytes),
        "brokerd_client._core.arguments.time": clock,
        "brokerd_client._transport.requester.monotonic": loop.time,
        **_clocks_of_tsql(loop, stopwatch),
        **more(loop, noise),
    }.items():
        stack.enter_context(patch(target, value))
    return stack


class _ClientTransport(asyncio.Protocol):
    """Logs in, and then stands in for the client's socket and its heartbeat thread."""

    def __init__(self, loop):
        self.splitter, self.heartbeat = framing.Splitter(), 5.0
        self.feed = self.splitter.feed
        self.reader, self.welcome = None, loop.create_future()
        self._loop = loop

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        if self.reader is not None:
            self.reader.data_received(data)
            return
        self.splitter.feed(data)
        while not self.welcome.done() and (payload := self.splitter.next()) is not None:
            if (frame := framing.decode_from_daemon(payload))["t"] != "ping":
                self.welcome.set_result(frame)

    def connection_lost(self, error):
        if self.reader is not None:
            self.reader.connection_lost(error)
        elif not self.welcome.done():
            self.welcome.set_result({"t": "closed"})

    def write(self, data=b""):
        self.transport.write(data)
        return True

    def keep_alive(self):
        if not self.transport.is_closing():
            self.write(framing.encode({"t": "ping"}))
            self._loop.call_later(self.heartbeat, self.keep_alive)

    def shut_down(self):
        self.transport.close()


class _ClientConnection(awaiting.AsyncConnection):
    async def _log_in(self, target):
        try:
            end, channel = await self.loop.create_connection(
                lambda: _ClientTransport(self.loop), target.host, target.port
            )
        except OSError:
            raise ConnectionLost("refused") from None
        try:
            channel.write(framing.encode(self.hello(target)))
            await asyncio.wait([channel.welcome], timeout=10)
            if not channel.welcome.done() or channel.welcome.result()["t"] != "welcome":
                raise ConnectionLost("no welcome")
        except BaseException:
            end.close()
            raise
        return end, channel

    async def _try_to_connect(self, patience):
        attempts = [functools.partial(self._log_in, one) for one in address.parse(self.url).apart()]
        try:
            end, channel = await first_of(attempts, lambda made: made[0].close())
        except ConnectionLost as error:
            return error
        if end.is_closed:
            return ConnectionLost("closed")
        channel.heartbeat = channel.welcome.result()["heartbeat"]
        self._reader = channel.reader = awaiting.LoopReader(self, channel)
        self._reader.connection_made(end)
        self.adopt(channel, channel.welcome.result())
        return None


async def connect(machine, database=None):
    places = ",".join(f"here:{port}" for port in machine.ports)
    line = _ClientConnection(f"brokerd://admin:{SECRET}@{places}", database)
    while not line.is_up():
        try:
            await line.connect(0.01)
        except ConnectionLost:
            continue
    return AsyncBroker(line, reconnect_timeout=100_000)


def count_rows(directory, table):
    db = sqlite3.connect(directory / "broker.db")
    try:
        return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
    finally:
        db.close()
