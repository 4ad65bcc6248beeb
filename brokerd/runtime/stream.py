"""A socket that carries frames: takes turns, waits for the disk, and notices silence."""

import asyncio
import logging
import socket
from contextlib import suppress

from brokerd.runtime.runtime import Runtime
from brokerd_protocol import errors, framing

log = logging.getLogger("brokerd")

#: The other side is dropped after this many heartbeats without a byte from it.
BEATS_OF_SILENCE = 4

_PING = framing.encode({"t": "ping"})
_MAX_BACKLOG = 1024 * 1024
_BYTES_PER_OPERATION = 4096
_LINGER = 2.0


class Stream(asyncio.Protocol):
    """Sends frames that the output gate has released. Subclasses say what frames mean."""

    # Short turns are fair to others, and let one part of a burst sync while the next is run.
    work_per_turn = 64

    def __init__(self, runtime: Runtime, login_timeout: float) -> None:
        self.runtime = runtime
        self.splitter = framing.Splitter(framing.MAX_LOGIN_FRAME)
        self.is_closing = False
        self.gated = 0  # bytes of output that wait in the gate for a sync
        self.socket_is_full = False
        self._login_timeout = login_timeout
        self._encoder = framing.Encoder()
        self._is_logged_in = False
        self._silent_beats = 0
        self._is_reading = True
        self._will_resume = self._is_paused = False

    def take(self, frame: framing.Frame) -> int:
        """Read a frame, which may raise ProtocolError, and act on it in a step.

        Returns how much work that was, in operations.
        """
        raise NotImplementedError

    def refuse(self, error: errors.BrokerError) -> None:
        """Say why, and close. Called in a step."""
        raise NotImplementedError

    def went_silent(self) -> None:
        """Called in a step, before the socket is dropped."""
        raise NotImplementedError

    def is_backed_up(self) -> bool:
        """Whether the other side must read our output before we take more of its input."""
        return False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport: asyncio.Transport = transport  # type: ignore[assignment]
        self.name = ":".join(map(str, (transport.get_extra_info("peername") or "?")[:2]))
        with suppress(AttributeError, OSError):
            transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        late = errors.ProtocolError("the other side did not log in in time")
        self._timer = self.runtime.loop.call_later(
            self._login_timeout, self.runtime.step, self.refuse, late
        )

    def pause_frames(self) -> None:
        """Take no frames until `resume_frames` is called."""
        self._is_paused = True

    def resume_frames(self) -> None:
        self._is_paused = False
        self.runtime.loop.call_soon(self._resume)

    def logged_in(self, max_frame: int) -> None:
        self._timer.cancel()
        self._is_logged_in, self.splitter.limit = True, max_frame

    def data_received(self, data: bytes) -> None:
        self._silent_beats = 0
        if not self.is_closing:
            self.splitter.feed(data)
            if not self._will_resume:
                self._take_frames()
            if self._will_resume:
                self._regulate_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()

    def pause_writing(self) -> None:
        self.socket_is_full = True

    def resume_writing(self) -> None:
        self.socket_is_full = False
        self.runtime.loop.call_soon(self._resume)

    def encode(self, frame: framing.Frame) -> bytes:
        """Raises InternalError, having changed nothing, if the frame has no encoding."""
        try:
            data = self._encoder.encode(frame)
        except Exception as error:
            self._encoder = framing.Encoder()  # the old one keeps the buffer that it had grown
            # Without a traceback, since the error's text may quote a body.
            fault = f"The daemon could not encode its {frame['t']} ({type(error).__name__})"
            log.error("%s for %s.", fault, self.name)
            raise errors.InternalError(f"{fault}.") from None
        self.gated += len(data)
        return data

    def write(self, chunks: list[bytes]) -> None:
        try:
            data = b"".join(chunks)
            self.gated -= len(data)
            if not self.transport.is_closing():
                self.transport.write(data)
        except Exception:  # for lack of memory, most likely
            self._drop_after_fault()

    def beat(self) -> None:
        """Silence is counted in beats, not seconds, so a stall of the daemon drops no one."""
        if not self._is_logged_in or self.is_closing or self.transport.is_closing():
            return
        if self._is_reading or self.socket_is_full:
            self._silent_beats += 1
        if self._silent_beats > BEATS_OF_SILENCE:
            self.runtime.step(self.went_silent)
            self.abort()
        elif not self.socket_is_full:
            self.transport.write(_PING)

    def close(self) -> None:
        """Let what was written go out, but do not wait for ever on a peer that never reads."""
        self.transport.close()
        self._timer.cancel()
        self._timer = self.runtime.loop.call_later(_LINGER, self.abort)

    def abort(self) -> None:
        self.transport.abort()

    def _drop_after_fault(self) -> None:
        """A frame is lost, so none may follow it. The other side connects again."""
        log.exception("Dropped %s after a fault", self.name)
        self.splitter.buffer.clear()
        self.abort()

    def _take_frames(self) -> None:
        runtime, splitter, work = self.runtime, self.splitter, 0
        is_saturated = runtime.is_saturated  # read once, as one turn adds little unwritten data
        while work < self.work_per_turn:
            if self.is_closing or not splitter.buffer:
                return
            if self._is_paused or is_saturated or self.is_backed_up():
                self._wait_to_resume()
                return
            try:
                payload = splitter.next()
                if payload is None:
                    return
                work += self.take(framing.decode_from_client(payload))
            except errors.ProtocolError as error:
                runtime.step(self.refuse, error)
                return
            except Exception:  # in reading the frame, since a step lets none out
                self._drop_after_fault()
                return
            work += len(payload) // _BYTES_PER_OPERATION
        self._will_resume = True  # others have their turn first
        runtime.loop.call_soon(self._resume)

    def _wait_to_resume(self) -> None:
        self._will_resume = True
        # Otherwise `resume_frames` or `resume_writing` resumes it.
        if not (self._is_paused or (self.socket_is_full and self.is_backed_up())):
            self.runtime.gate.after(lambda: self.runtime.loop.call_soon(self._resume))

    def _resume(self) -> None:
        self._will_resume = False
        self._take_frames()
        self._regulate_reading()

    def _regulate_reading(self) -> None:
        should_read = not (self._will_resume and len(self.splitter.buffer) > _MAX_BACKLOG)
        if should_read != self._is_reading and not self.transport.is_closing():
            self._is_reading = should_read
            (self.transport.resume_reading if should_read else self.transport.pause_reading)()
