"""sqlcmd's scripting variables, and its commands `:setvar` and `:on error`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from brokerd.sql.errors import SqlError
from brokerd.sql.syntax import lexer

NAME = r"[^\W\d][\w-]{0,127}"
_USE = re.compile(rf"\$\(({NAME})\)")
_COMMAND = re.compile(
    rf""":(?:setvar[^\S\n]+(?P<name>{NAME})(?:[^\S\n]+(?:"(?P<quoted>(?:[^"\n]|"")*+)"|(?P<bare>[^\s"]++)))?
    |on[^\S\n]+error[^\S\n]+(?P<action>exit|ignore))[^\S\n]*+(?:--[^\n]*)?$""",
    re.I | re.M | re.X,
)


class Undefined(NamedTuple):
    name: str
    line: int
    is_in_string: bool


class Scripting:
    """Variables last for the whole run. Their names match in any letter case."""

    def __init__(self, variables: dict[str, str]) -> None:
        self._variables = {name.lower(): value for name, value in variables.items()}
        self.exits_on_error = False  # as `:on error` last said

    def expand(self, batch: str) -> tuple[str, list[Undefined]]:
        """The text to run, with its lines where they were, and the variables that it lacks."""
        if "$(" not in batch and not re.search(r"(?m)^[^\S\n]*+:", batch):
            return batch, []
        parts, undefined, at = [], list[Undefined](), 0
        for command in (*_commands(batch), None):
            text = batch[at : None if command is None else command.start()]
            parts.append(_USE.sub(self._value, text))
            if command is not None:
                self._obey(command)
                at = command.end()
        expanded = "".join(parts)
        uses = [use for use in _USE.finditer(expanded) if use[1].lower() not in self._variables]
        for token in _tokens(expanded) if uses else ():
            while uses and uses[0].start() < token.stop:
                if (use := uses.pop(0)).start() >= token.start:  # or else it is in a comment
                    line = token.line + expanded.count("\n", token.start, use.start())
                    undefined.append(
                        Undefined(use[1], line, token.kind in (lexer.STRING, lexer.UNICODE))
                    )
        return expanded, undefined

    def _value(self, use: re.Match[str]) -> str:
        return self._variables.get(use[1].lower(), use[0])

    def _obey(self, command: re.Match[str]) -> None:
        value = (
            command["bare"] if command["quoted"] is None else command["quoted"].replace('""', '"')
        )
        if command["action"]:
            self.exits_on_error = command["action"].lower() == "exit"
        elif value is None:
            self._variables.pop(command["name"].lower(), None)
        else:
            self._variables[command["name"].lower()] = _USE.sub(self._value, value)


def _tokens(text: str) -> Iterator[lexer.Token]:
    with suppress(SqlError):  # which the daemon will report
        yield from lexer.scan(text)


def _commands(batch: str) -> Iterator[re.Match[str]]:
    """Those that start a line, outside strings and comments."""
    line = 0
    for token in _tokens(batch):
        if (
            token.key == ":"
            and token.line > line
            and (command := _COMMAND.match(batch, token.start))
        ):
            yield command
        line = token.line + batch.count("\n", token.start, token.stop)
