"""A socket that carries frames: takes turns, waits for the disk, and notices silence."""

import asyncio
import logging
import socket
from contextlib import suppress
from typing import Final

from brokerd.runtime.budgets import weigh_frame
from brokerd.runtime.runtime import BEATS_OF_SILENCE, Runtime
from brokerd_protocol import errors, framing

log = logging.getLogger("brokerd")

_PING: Final = framing.encode({"t": "ping"})
_MAX_BACKLOG: Final = 1024 * 1024
_MAX_JOINED: Final = 16 * 1024 * 1024  # more output is not worth a copy
_BYTES_PER_OPERATION: Final = 2048
_LINGER: Final = 2.0


class Stream(asyncio.Protocol):
    """Sends frames that the output gate has released. Subclasses say what frames mean."""

    # Short turns are fair to others, and let one part of a burst sync while the next is run.
    work_per_turn = 64

    def __init__(self, runtime: Runtime, login_timeout: float) -> None:
        self.runtime = runtime
        self.splitter = framing.Splitter(framing.MAX_LOGIN_FRAME)
        self.decoder: framing.SlicedDecoder | None = None  # of a long frame that has arrived
        self.is_closing = False
        self.gated = 0  # bytes of output that wait in the gate for a sync
        self.socket_is_full = False
        self._login_timeout = login_timeout
        self._encoder = framing.Encoder()
        self._is_logged_in = False
        self.patience = BEATS_OF_SILENCE  # heartbeats without a byte, before it is dropped
        self._silent_beats = 0
        self._is_reading = True
        self._will_resume = self._is_paused = False

    def take(self, frame: framing.Frame, size: int) -> int:
        """Read a frame, which may raise ProtocolError, and act on it in a step. It weighs `size`.

        Returns how much work that was, in operations.
        """
        raise NotImplementedError

    def refuse(self, error: errors.BrokerError) -> None:
        """Say why, and close. Called in a step."""
        raise NotImplementedError

    def went_silent(self) -> None:
        """Called in a step, before the socket is dropped."""
        raise NotImplementedError

    def may_be_silent(self, beats: int) -> bool:
        """Whether the other side is excused, although it has sent nothing for so many beats."""
        return False

    def is_backed_up(self) -> bool:
        """Whether the other side must read our output before we take more of its input."""
        return False

    def is_behind(self) -> bool:
        """Whether earlier frames have work left that needs only another turn of the loop."""
        return False

    def note_decoding(self) -> None:
        """Called after each slice of a long frame, and so also when `decoder` has gone."""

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
        self.drop_input()

    def drop_input(self) -> None:
        self.splitter.buffer.clear()
        self.decoder = None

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
            size = sum(map(len, chunks))
            self.gated -= size
            for data in chunks if size > _MAX_JOINED else (b"".join(chunks),):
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
        if self._silent_beats > self.patience and not self.may_be_silent(self._silent_beats):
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
        self.drop_input()
        self.abort()

    def _take_frames(self) -> None:
        runtime, splitter, work = self.runtime, self.splitter, 0
        is_saturated = runtime.is_saturated  # read once, as one turn adds little unwritten data
        while work < self.work_per_turn:
            if self.is_closing or not (splitter.buffer or self.decoder):
                return
            if self._is_paused or is_saturated or self.is_backed_up():
                self._wait_to_resume()
                return
            if self.is_behind():
                break
            try:
                if self.decoder is None:
                    payload = splitter.next()
                    if payload is None:
                        return
                    if (size := len(payload)) <= framing.SLICE:
                        work += self.take(framing.decode_from_client(payload), size)
                        work += size // _BYTES_PER_OPERATION
                        continue
                    self.decoder = framing.SlicedDecoder(payload)
                self._decode_slice(self.decoder)
                break
            except errors.ProtocolError as error:
                runtime.step(self.refuse, error)
                return
            except Exception:  # in reading the frame, since a step lets none out
                self._drop_after_fault()
                return
        self._will_resume = True  # others have their turn first
        runtime.loop.call_soon(self._resume)

    def _decode_slice(self, decoder: framing.SlicedDecoder) -> None:
        if (frame := decoder.advance()) is not None:
            self.decoder = None
            self.take(frame, weigh_frame(decoder))
        self.note_decoding()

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
        most = _MAX_BACKLOG if self._is_logged_in else framing.MAX_LOGIN_FRAME
        should_read = not (self._will_resume and len(self.splitter.buffer) > most)
        if should_read != self._is_reading and not self.transport.is_closing():
            self._is_reading = should_read
            (self.transport.resume_reading if should_read else self.transport.pause_reading)()
