"""An event loop whose clock jumps to the next timer, and whose sockets are pairs of queues."""

import asyncio
import ssl
from collections import deque
from contextvars import ContextVar, copy_context
from types import SimpleNamespace

import msgpack

#: The daemon's incarnation on whose behalf code is running; None for clients.
owner = ContextVar("owner", default=None)

_HIGH_WATER = 256 * 1024


class Stalled(Exception):
    pass


class _Ready(deque):
    """The loop's callbacks. Those of a paused incarnation are put aside."""

    def __init__(self, paused):
        self._paused = paused

    def popleft(self):
        handle = super().popleft()
        if self._paused and (life := handle._context.get(owner)) in self._paused:
            self._paused[life].append(handle)
            return SimpleNamespace(_cancelled=True)
        return handle


class Loop(asyncio.BaseEventLoop):
    def __init__(self, chance):
        super().__init__()
        self.chance = chance
        self.now = 0.0
        self.paused = {}  # by incarnation: its callbacks that are due
        self._ready = _Ready(self.paused)
        self.listeners = {}  # by port
        self.ends = {}
        self.slowness = 0.001
        self.repeats = 0.0  # the chance that a link's frame comes twice
        self.on_frame = lambda end, frame: None
        self._selector = SimpleNamespace(select=self._skip)
        self._clock_resolution = 1e-9

    def time(self):
        return self.now

    def create_task(self, work, **options):
        """An incarnation's tasks are noted, so that they can die with it."""
        task = super().create_task(work, **options)
        if (life := owner.get()) is not None:
            life.tasks[task] = None
            task.add_done_callback(life.tasks.pop)
        return task

    def resume(self, life):
        self._ready.extend(self.paused.pop(life, ()))

    def delay(self):
        return self.chance.expovariate(1 / self.slowness)

    def run_in_executor(self, executor, function, *arguments):
        async def later():
            await asyncio.sleep(self.delay())
            return function(*arguments)

        return self.create_task(later())

    def bind(self, address):
        return Listener(self, address)

    async def sock_accept(self, listener):
        return await listener.waiting.get(), ("peer", 0)

    async def create_connection(self, factory, host, port, ssl=None, server_hostname=None):
        await asyncio.sleep(self.delay())
        listener = self.listeners.get(port)
        if listener is None:
            raise ConnectionRefusedError
        near, far = End(self, owner.get(), ssl), End(self, listener.owner, None)
        near.other, far.other = far, near
        listener.waiting.put_nowait(far)
        if ssl is not None:
            try:
                await near.secured.wait()
            except asyncio.CancelledError:
                near.abort()
                raise
            if near.is_closed:
                raise ConnectionResetError
        return near, near.attach(factory())

    async def connect_accepted_socket(self, factory, end, ssl, ssl_handshake_timeout):
        end.context = ssl
        end.other.secured.set()
        if ssl is not None and end.other.context.certificate not in ssl.pinned:
            end.close()
            raise _untrusted()
        if not end.is_closed:
            end.attach(factory())

    def _skip(self, timeout):
        if timeout is None:
            raise Stalled
        self.now += timeout
        return []

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass


def _owned_by(life):
    variables = copy_context()
    variables.run(owner.set, life)
    return variables


def _untrusted():
    error = ssl.SSLCertVerificationError()
    error.verify_message = "not pinned"
    return error


class Listener:
    def __init__(self, loop, address):
        self._loop, self._address, self.owner = loop, address, owner.get()
        self.waiting = asyncio.Queue()

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.close()

    def getsockname(self):
        return self._address

    def setblocking(self, flag):
        pass

    def setsockopt(self, *option):
        pass

    def listen(self, backlog):
        self._loop.listeners[self._address.port] = self

    def close(self):
        if self._loop.listeners.get(self._address.port) is self:
            del self._loop.listeners[self._address.port]
        while not self.waiting.empty():
            self.waiting.get_nowait().close()


class End(asyncio.Transport):
    """What is written arrives in order and in pieces, unless it is swallowed."""

    def __init__(self, loop, owner, context):
        self.owner, self.context, self.secured = owner, context, asyncio.Event()
        self.protocol, self.is_closed, self.swallows = None, False, False
        self._loop, self._on_the_way, self._size = loop, deque(), 0
        self._is_paused = self._is_full = self._is_scheduled = False
        self._variables = _owned_by(owner)
        loop.ends[self] = None

    def attach(self, protocol):
        self.protocol = protocol
        self._variables.copy().run(protocol.connection_made, self)
        self.other._schedule()
        return protocol

    def get_extra_info(self, name, default=None):
        if name == "ssl_object":
            return SimpleNamespace(getpeercert=lambda _: self.other.context.certificate)
        return ("peer", 0) if name == "peername" else default

    def fileno(self):
        return 0

    def is_closing(self):
        return self.is_closed

    def pause_reading(self):
        self._is_paused = True

    def resume_reading(self):
        self._is_paused = False
        self.other._schedule()

    def write(self, data):
        if self.is_closed:
            return
        if self.owner is not None:
            data = self._inspect(data)
        if self.swallows:
            return
        split = self._loop.chance.randrange(1, 4 * len(data) + 1) if data else 0
        self._on_the_way += filter(None, (data[:split], data[split:]))
        self._size += len(data)
        if self._size > _HIGH_WATER and not self._is_full:
            self._is_full = True
            self.protocol.pause_writing()
        self._schedule()

    def close(self):
        if not self.is_closed:
            self.is_closed = True
            del self._loop.ends[self]
            self.secured.set()
            if self.protocol is not None:
                self._loop.call_soon(self.protocol.connection_lost, None, context=self._variables)
            if not self.swallows:
                self._on_the_way.append(None)
                self._schedule()

    def shutdown(self, how):
        self.close()

    def abort(self):
        if not self.is_closed:
            for _ in range(self._loop.chance.randint(0, len(self._on_the_way))):
                self._on_the_way.pop()
            self.close()

    def _inspect(self, data):
        frames, at = [], 0
        while at < len(data):
            end = at + 4 + int.from_bytes(data[at : at + 4])
            frame = msgpack.unpackb(data[at + 4 : end])
            self._loop.on_frame(self, frame)
            may_repeat = frame["t"] in ("parcel", "ack", "resume") and "held" not in frame
            twice = may_repeat and self._loop.chance.random() < self._loop.repeats
            frames += [data[at:end]] * (1 + twice)
            at = end
        return b"".join(frames)

    def _schedule(self):
        if self._on_the_way and not self._is_scheduled:
            self._is_scheduled = True
            self._loop.call_later(self._loop.delay(), self._deliver, context=self.other._variables)

    def _deliver(self):
        self._is_scheduled, other = False, self.other
        for _ in range(self._loop.chance.randint(1, 8)):
            if not self._on_the_way or other.is_closed:
                break
            if self._on_the_way[0] is None:
                other.close()
                break
            if other.protocol is None or other._is_paused:
                return
            data = self._on_the_way.popleft()
            self._size -= len(data)
            other.protocol.data_received(data)
        if self._is_full and self._size < _HIGH_WATER // 4 and not self.is_closed:
            self._is_full = False
            self._variables.copy().run(self.protocol.resume_writing)
        if not other.is_closed:
            self._schedule()
