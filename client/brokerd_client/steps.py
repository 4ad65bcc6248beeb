"""How the logic is written once: as generators that yield the I/O they need.

`@call` marks such a generator as a public method, and `@deferred` a plain function. A class
that inherits `Blocking` or `Awaiting` gets each of them as an ordinary method of that kind. A
deferred call does no I/O, except in a shared transaction, whose SQL side counts it.
"""

import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Generator
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

from brokerd_client.line import Line
from brokerd_protocol.errors import BrokerError
from brokerd_protocol.framing import Frame

P = ParamSpec("P")
R = TypeVar("R")


class Committer(Protocol):
    def abandon(self) -> bool:
        """The caller has stopped waiting. True if a commit has begun and must be seen through."""


@dataclass(slots=True)
class Dial:
    """Make one attempt to connect, after a pause."""

    owner: Committer
    line: Line
    pause: float


@dataclass(slots=True)
class Exchange:
    """Send a request and wait for its answer."""

    owner: Committer
    line: Line
    id: int
    data: bytes
    has_committed: bool = False  # the daemon said so, and went on waiting
    answer: "Frame | Interrupted | None" = None
    waiter: Any = None


@dataclass(slots=True)
class Await:
    """Something of the user's to wait for. Only the async client meets this."""

    work: Awaitable[Any]


@dataclass(slots=True)
class Pause:
    seconds: float


@dataclass(slots=True)
class Uninterrupted:
    """Steps that a cancellation must wait for."""

    steps: "Steps[None]"


class Interrupted(Exception):
    """The connection broke. `refusal` is the daemon's reason, if it gave one."""

    def __init__(self, refusal: BrokerError | None = None) -> None:
        self.refusal = refusal


Steps = Generator[Dial | Exchange | Await | Pause | Uninterrupted, Any, R]


class Call(Generic[P, R]):
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @overload
    def __get__(self, shell: "Blocking", owner: type) -> Callable[P, R]: ...
    @overload
    def __get__(self, shell: "Awaiting", owner: type) -> Callable[P, Coroutine[Any, Any, R]]: ...
    def __get__(self, shell: Any, owner: type) -> Any:
        return self  # only reached on the class; shells replace it


def call(function: Callable[Concatenate[Any, P], Steps[R]]) -> Call[P, R]:
    return Call(function)


def deferred(function: Callable[Concatenate[Any, P], R]) -> Call[P, R]:
    return Call(function)


class _Shell:
    @staticmethod
    def _wrap(function: Callable[..., Any], yields: bool) -> Callable[..., Any]:
        raise NotImplementedError

    def __init_subclass__(cls) -> None:
        for name, member in inspect.getmembers_static(cls, lambda m: isinstance(m, Call)):
            method = cls._wrap(member.function, inspect.isgeneratorfunction(member.function))
            setattr(cls, name, functools.wraps(member.function)(method))


class Blocking(_Shell):
    @staticmethod
    def _wrap(function: Callable[..., Any], yields: bool) -> Callable[..., Any]:
        def method(self: Any, /, *arguments: Any, **options: Any) -> Any:
            return self._drive(function(self, *arguments, **options))

        def deferred_method(self: Any, /, *arguments: Any, **options: Any) -> Any:
            if self._shared is None:
                return function(self, *arguments, **options)
            change = functools.partial(function, self, *arguments, **options)
            return self._drive(self._counted(change))

        return method if yields else deferred_method


class Awaiting(_Shell):
    @staticmethod
    def _wrap(function: Callable[..., Any], yields: bool) -> Callable[..., Any]:
        async def method(self: Any, /, *arguments: Any, **options: Any) -> Any:
            return await self._drive(function(self, *arguments, **options))

        async def deferred_method(self: Any, /, *arguments: Any, **options: Any) -> Any:
            if self._shared is None:
                return function(self, *arguments, **options)
            change = functools.partial(function, self, *arguments, **options)
            return await self._drive(self._counted(change))

        return method if yields else deferred_method
