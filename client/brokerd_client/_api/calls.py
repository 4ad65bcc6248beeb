"""Makes blocking and async methods from one definition.

`@call` marks a generator of steps as a public method, and `@deferred` a plain function. A class
that inherits `Blocking` or `Awaiting` gets each of them as an ordinary method of that kind. A
deferred call does no I/O, except in a shared transaction, whose SQL side counts it.
"""

import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from brokerd_client._transport import awaiting, blocking
from brokerd_client._transport.steps import Steps

P = ParamSpec("P")
R = TypeVar("R")


class Call(Generic[P, R]):
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @overload
    def __get__(self, instance: "Blocking", owner: type) -> Callable[P, R]: ...
    @overload
    def __get__(self, instance: "Awaiting", owner: type) -> Callable[P, Coroutine[Any, Any, R]]: ...
    def __get__(self, instance: Any, owner: type) -> Any:
        return self  # reached only on the defining class, as its subclasses replace the Call


def call(function: Callable[Concatenate[Any, P], Steps[R]]) -> Call[P, R]:
    return Call(function)


def deferred(function: Callable[Concatenate[Any, P], R]) -> Call[P, R]:
    return Call(function)


class _MethodMaker:
    @staticmethod
    def _wrap(function: Callable[..., Any], yields: bool) -> Callable[..., Any]:
        raise NotImplementedError

    def __init_subclass__(cls) -> None:
        for name, member in inspect.getmembers_static(cls, lambda m: isinstance(m, Call)):
            method = cls._wrap(member.function, inspect.isgeneratorfunction(member.function))
            setattr(cls, name, functools.wraps(member.function)(method))


class Blocking(_MethodMaker):
    @staticmethod
    def _wrap(function: Callable[..., Any], yields: bool) -> Callable[..., Any]:
        def method(self: Any, /, *arguments: Any, **options: Any) -> Any:
            return blocking.drive(function(self, *arguments, **options))

        def deferred_method(self: Any, /, *arguments: Any, **options: Any) -> Any:
            if self._core.shared is None:
                return function(self, *arguments, **options)
            change = functools.partial(function, self, *arguments, **options)
            return blocking.drive(self._core.counted(change))

        return method if yields else deferred_method


class Awaiting(_MethodMaker):
    @staticmethod
    def _wrap(function: Callable[..., Any], yields: bool) -> Callable[..., Any]:
        async def method(self: Any, /, *arguments: Any, **options: Any) -> Any:
            return await awaiting.drive(function(self, *arguments, **options))

        async def deferred_method(self: Any, /, *arguments: Any, **options: Any) -> Any:
            if self._core.shared is None:
                return function(self, *arguments, **options)
            change = functools.partial(function, self, *arguments, **options)
            return await awaiting.drive(self._core.counted(change))

        return method if yields else deferred_method
