"""The programs of recent texts, and with them their statements' plans."""

from collections.abc import Callable

from brokerd.sql.syntax.statements import Program
from brokerd.sql.values.types import Type

Variables = tuple[tuple[str, Type], ...]
Parse = Callable[[str, Variables], Program]

_MOST_PROGRAMS = 256
_MOST_TEXT = 256 * 1024  # characters; a program takes up to several hundred bytes for each


class ProgramCache:
    def __init__(self, parse: Parse) -> None:
        self._parse = parse
        #: Each program with its size, least recently used first.
        self._programs: dict[tuple[str, Variables], tuple[Program, int]] = {}
        self._size = 0

    def parse(self, text: str, variables: Variables) -> Program:
        programs, key = self._programs, (text, variables)
        if (entry := programs.pop(key, None)) is None:
            entry = self._parse(text, variables), len(text) + sum(len(n) for n, _ in variables)
            self._size += entry[1]
        programs[key] = entry
        while self._size > _MOST_TEXT or len(programs) > _MOST_PROGRAMS:
            self._size -= programs.pop(next(iter(programs)))[1]
        return entry[0]
