"""The shell of `brokerd sql`."""

import re
from contextlib import suppress
from typing import Any, Protocol

import click
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings

from brokerd.sql.errors import SqlError
from brokerd.sql.syntax import lexer, parser
from brokerd.sql.syntax.statements import Module
from brokerd.sql.values.functions import FUNCTIONS
from brokerd_client.address import default_data_directory

_BROKER_WORDS = (
    "ACTIVATION CONTRACT CONVERSATION DIALOG MESSAGE QUEUE RECEIVE SEND SERVICE TIMEOUT TYPE "
    "VALIDATION conversation_group_id conversation_handle message_body message_type_name"
).split()
_ENDS_WITH_GO = re.compile(r"(^|\n)\s*go(\s+\d+)?\s*\Z", re.I)
_LEAVING = ("exit", "quit")


class Session(Protocol):
    database: str
    transactions: int
    has_ended: bool

    def run(self, text: str, source: str) -> None: ...

    def names(self) -> list[str]: ...


def is_complete(text: str) -> bool:
    """GO ends a batch. So does a semicolon after one whole line that declares nothing."""
    text = text.strip()
    if not text or text.lower() in _LEAVING or _ENDS_WITH_GO.search(text):
        return True
    if text.startswith(":") and "\n" not in text:  # a command of sqlcmd
        return True
    if "\n" in text or not text.endswith(";") or text.upper().startswith("DECLARE"):
        return False
    with suppress(SqlError):
        return not any(isinstance(one, Module) for one in parser.parse(text).body.statements)
    return False


def converse(session: Session) -> None:
    keys = KeyBindings()

    @keys.add("enter")
    def _(event: Any) -> None:
        if is_complete(event.current_buffer.text):
            event.current_buffer.validate_and_handle()
        else:
            event.current_buffer.insert_text("\n")

    prompt: PromptSession[str] = PromptSession(
        history=_history(), multiline=True, key_bindings=keys, complete_while_typing=False
    )
    click.echo("End a batch with GO, or one line with a semicolon. Tab completes; Ctrl-D leaves.")
    while not session.has_ended:
        names = [n if n.isidentifier() else f"[{n}]" for n in sorted(set(session.names()))]
        words = [*names, *sorted({*lexer.RESERVED, *FUNCTIONS, *_BROKER_WORDS})]
        try:
            text = prompt.prompt(
                f"{session.database}{'*' * bool(session.transactions)}> ",
                completer=WordCompleter(
                    words, ignore_case=True, pattern=re.compile(r"\[[^\]]*|\w+")
                ),
            )
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
        if text.strip().lower() in _LEAVING:
            return
        session.run(text, "input")


def _history() -> History:
    path = default_data_directory().with_name("brokerd-sql-history")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
    except OSError:
        return InMemoryHistory()
    return FileHistory(path)
