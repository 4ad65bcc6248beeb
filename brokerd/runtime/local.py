"""A client within the daemon. It has a session as any other does, and so the same limits."""

import asyncio
from collections import deque
from collections.abc import Sequence
from itertools import count
from typing import Self

from brokerd.engine.state.users import User
from brokerd.runtime.runtime import Runtime
from brokerd.runtime.session import ClientSession
from brokerd.runtime.sessions import ClientSessions
from brokerd_protocol import errors, frames
from brokerd_protocol.framing import Frame
from brokerd_protocol.operations import Operation

_KEPT_IDLE = 1.0  # seconds


class LocalClient:
    """A `ClientSocket` whose answers pass the gate as frames, and never become bytes.

    A session counts towards max_connections, so it has one only while it is at work.
    """

    def __init__(
        self,
        runtime: Runtime,
        sessions: ClientSessions,
        user: User | None,
        database: str,
        name: str,
    ) -> None:
        self.runtime, self._sessions, self.name = runtime, sessions, name
        self.numbers = count(1)
        self._gated: deque[Frame] = deque()
        self._asking: dict[int, asyncio.Future[Frame]] = {}
        self._end: errors.BrokerError | None = None
        self._login = frames.Hello([], "", "", database), user
        self._session: ClientSession | None = None

    def encode(self, frame: Frame) -> bytes:
        self._gated.append(frame)
        return b""

    def write(self, chunks: list[bytes]) -> None:
        for frame in [self._gated.popleft() for _ in chunks]:
            answer = self._asking.get(frame["id"])
            if answer is not None and not answer.done() and frame["t"] != "committed":
                answer.set_result(frame)

    def is_backed_up(self) -> bool:
        return False

    def fence(self) -> None:
        self.close(errors.ConnectionLost("The daemon met a fault. Repeat the call."))

    def close(self, why: errors.BrokerError) -> None:
        """Roll back what is open, and blame no message. Answers that wait at the gate still go."""

        def refuse_the_rest() -> None:
            for answer in self._asking.values():
                if not answer.done():
                    answer.set_result(frames.error_frame(why))

        if self._end is None:
            self._end = why
            self._leave()
            self.runtime.gate.after(refuse_the_rest)

    async def ask(self, request: frames.Request, size: int) -> Frame:
        while self.runtime.is_saturated and self._end is None:
            await self.runtime.gate.passed()
        if self._end is not None:
            return frames.error_frame(self._end)
        if self._session is None:
            self._session = self.runtime.call(self._sessions.open, self, *self._login)
            self.runtime.loop.call_later(_KEPT_IDLE, self._leave_if_idle)
        answer: asyncio.Future[Frame] = self.runtime.loop.create_future()
        self._asking[request.id] = answer
        try:
            self.runtime.step(self._session.request, request, size)
            return await answer
        finally:
            del self._asking[request.id]

    def cancel(self, cancel: frames.Cancel) -> None:
        if self._session is not None:
            self.runtime.step(self._session.cancel, cancel)

    def _leave_if_idle(self) -> None:
        if self._session is not None and (
            self._asking or self._session.open or self._session.killed
        ):
            self.runtime.loop.call_later(_KEPT_IDLE, self._leave_if_idle)
        else:
            self._leave()

    def _leave(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            self.runtime.step(self._sessions.close, session, None, True)


class LocalTransaction:
    """Its `with` block cancels whatever has not been committed."""

    def __init__(self, client: LocalClient) -> None:
        self._client, self._id, self._has_begun = client, next(client.numbers), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.cancel()

    async def run(self, ops: Sequence[Frame | Operation], size: int = 0) -> Frame:
        """The reply to one request, which takes about `size` bytes. Raises a BrokerError."""
        begins, self._has_begun = not self._has_begun, True
        request = frames.Request(next(self._client.numbers), self._id, list(ops), begins)
        answer = await self._client.ask(request, size)
        if answer["t"] == "error":
            raise errors.from_wire(answer["number"], answer["message"])
        return answer

    def cancel(self, failure: str | None = None) -> None:
        """With a `failure`, received messages are charged an attempt."""
        self._client.cancel(frames.Cancel(self._id, failure))
