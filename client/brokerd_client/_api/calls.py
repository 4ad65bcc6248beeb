"""Public methods."""

import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from brokerd_client._transport.steps import Steps

P = ParamSpec("P")
R = TypeVar("R")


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
