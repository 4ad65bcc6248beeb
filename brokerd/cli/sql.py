"""`brokerd sql`: scripts, and a shell."""

import re
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, BinaryIO

import click

from brokerd.cli.common import broker, json_option
from brokerd.cli.results import Csv, Json, Tables
from brokerd_client import BrokerError, CommitUnknown, ConnectionLost, Transaction
from brokerd_client.internal import script_page
from brokerd_protocol.errors import from_wire
from brokerd_protocol.text import decode, unicode_encoding

# In Windows-1252, a word's last letter and its closing quote can form a UTF-8 character: „Gruß“.
_QUOTE = rb"[\x85\x91-\x94\x99\xa0\xab\xae\xbb]"
_LETTER_AND_QUOTE = re.compile(
    rb"([A-Z][\xc3-\xde]|[a-z]\xdf|[a-z][\xe0-\xef]%b)%b(?![A-Z])" % (_QUOTE, _QUOTE)
)
# Others form a lone Arabic, Hebrew or phonetic letter, which UTF-8 text seldom has: Ø½, Maß².
_LONE_LETTER = re.compile(rb"(?<![\x80-\xff])[\xc9-\xcb\xd4-\xdf][\x80-\xbf](?![\x80-\xff])")
_FATAL = 20  # the least severity that ends the session
_BROKE = "The connection to brokerd broke."
_SESSION_ENDED = "The session has ended. What it had committed stays, and the rest was rolled back."


class Script:
    """One session, however many files and batches run in it."""

    def __init__(
        self,
        tx: Transaction,
        output: Tables,
        create_databases: bool,
        variables: dict[str, str] | None,
    ) -> None:
        """With `variables` of None, `$(name)` is left as it is."""
        from brokerd.cli.sqlcmd import Scripting

        self._scripting = None if variables is None else Scripting(variables)
        self._tx, self._output, self._create_databases = tx, output, create_databases
        self.has_failed = self.was_cancelled = self.has_ended = False
        self.database, self.transactions = "", 0
        # After a break the client repeats a transaction's first call, so that must not be a batch.
        list(self._items(""))

    def run(self, text: str, source: str, stop_on_error: bool = False) -> None:
        from brokerd.sql.syntax.lexer import batches

        self.was_cancelled = False
        with self._catching_interrupts():
            for batch in batches(text):
                if self._must_stop(stop_on_error):
                    return
                expanded = self._expand(batch.text, source, batch.line - 1)
                for _ in range(batch.repeats):
                    if expanded is None or self._must_stop(stop_on_error):
                        break
                    try:
                        self._run_batch(expanded, source, batch.line - 1)
                    except BrokerError as error:
                        raise _cut_short(error, f"{source}:{batch.line}") from None

    def _must_stop(self, stop_on_error: bool) -> bool:
        return self.was_cancelled or self.has_ended or (stop_on_error and self.has_failed)

    def _expand(self, text: str, source: str, lines_before: int) -> str | None:
        """None if the batch cannot run. In a string, `$(x)` may be meant as it stands."""
        if self._scripting is None:
            return text
        text, undefined = self._scripting.expand(text)
        for name, line, is_in_string in undefined:
            said = f"The scripting variable '{name}' is not defined"
            cure = f"Define it with -v {name}=VALUE or :setvar."
            said = (
                f"Notice: {said}, so the string keeps $({name})."
                if is_in_string
                else f"{said}. {cure}"
            )
            self._output.warn(f"{source}:{lines_before + line}: {said}")
        if all(one.is_in_string for one in undefined):
            return text
        self._note_failure()
        return None

    def _note_failure(self, is_fatal: bool = False) -> None:
        self.has_failed = True
        self.has_ended |= is_fatal or bool(self._scripting and self._scripting.exits_on_error)

    def names(self) -> list[str]:
        """The names of the database's objects, for the shell to complete."""
        views = ("objects", "services", "service_contracts", "service_message_types", "databases")
        query = " UNION ALL ".join(f"SELECT name FROM sys.{view}" for view in views)
        try:
            return [row[0] for item in self._items(query) for row in item.get("rows", ())]
        except ConnectionLost:
            raise ConnectionLost(f"{_BROKE} {_SESSION_ENDED}") from None

    def _items(self, text: str) -> Iterator[dict[str, Any]]:
        page = script_page(self._tx, text=text, create_databases=self._create_databases)
        while True:
            yield from page["output"]
            self.database, self.transactions = page["database"], page["transactions"]
            if not page["more"]:
                return
            sys.stdout.flush()
            page = script_page(self._tx, cancel=self.was_cancelled)

    def _run_batch(self, text: str, source: str, lines_before: int) -> None:
        output = self._output
        for item in self._items(text):
            if "columns" in item:
                output.begin(item["columns"])
            elif "rows" in item:
                output.add(item["rows"])
            elif "count" in item:
                output.count(item["count"])
            elif "print" in item:
                output.print(item["print"])
            elif "notice" in item:
                output.warn(f"{source}:{lines_before + item['line']}: Notice: {item['notice']}")
            elif error := item.get("error"):
                self._note_failure(is_fatal=error["severity"] >= _FATAL)
                within = f"Procedure {error['procedure']}, " if error["procedure"] else ""
                output.warn(
                    f"{source}:{lines_before + (error['batch_line'] or error['line'])}: "
                    f"Msg {error['number']}, Level {error['severity']}, State {error['state']}, "
                    f"{within}Line {error['line']}\n{error['message']}"
                )
            else:
                output.warn("The statement was cancelled.")
        output.end()

    @contextmanager
    def _catching_interrupts(self) -> Iterator[None]:
        """The first Ctrl-C cancels the statement and keeps the session. A second ends both."""

        def cancel(*_: object) -> None:
            if self.was_cancelled:
                raise KeyboardInterrupt
            self.was_cancelled = True

        if threading.current_thread() is not threading.main_thread():
            yield
            return
        before = signal.signal(signal.SIGINT, cancel)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, before)


def _cut_short(error: BrokerError, place: str) -> BrokerError:
    """Rewords an error of the transaction that carries the session, for the script's author."""
    caution = (
        f"{_SESSION_ENDED} Part of the batch at {place} may have committed, so check before you "
        "run it again."
    )
    if isinstance(error, ConnectionLost):
        return CommitUnknown(f"{_BROKE} {caution}")
    return from_wire(error.number, f"{error} {caution}")


def _is_damaged_unicode(content: bytes) -> bool:
    """Whether content that failed to decode is Unicode with a fault, and not Windows-1252.

    Windows-1252 seldom forms a UTF-8 character, so UTF-8 has at least as many sound ones as faults.
    A statistical detector is no use here: it misreads short scripts, and accepts damaged ones.
    """
    if unicode_encoding(content) != "utf-8":
        return True
    text = _LONE_LETTER.sub(b"", _LETTER_AND_QUOTE.sub(b"", content)).decode(errors="replace")
    sound = sum(not c.isascii() and c != "\ufffd" for c in text)
    return sound >= len(re.findall("\ufffd+", text))  # one bad byte can break a whole character


def _read(file: BinaryIO, name: str, encoding: str | None, output: Tables) -> str:
    content = file.read()
    try:
        text = decode(content, encoding)
    except LookupError:
        raise click.UsageError(f"There is no encoding {encoding!r}.") from None
    except UnicodeError as error:
        if encoding is not None:
            raise click.ClickException(f"{name} is not {encoding} text: {error}.") from None
        if isinstance(error, UnicodeDecodeError) and _is_damaged_unicode(content):
            line = error.object[: error.start].decode(error.encoding).count("\n") + 1
            raise click.ClickException(
                f"{name}:{line}: The file looks like {error.encoding.upper()} text, but the byte "
                f"0x{error.object[error.start]:02X} on this line is not. Correct it, or name the "
                "file's encoding with --encoding."
            ) from None
        output.warn(
            f"{name}: Notice: This is not Unicode, so it is read as Windows-1252. See --encoding."
        )
        text = content.decode("cp1252", "replace")
    text = text.removeprefix("\ufeff")
    return text if "\n" in text else text.replace("\r", "\n")


def _variable(setting: str) -> tuple[str, str]:
    from brokerd.cli.sqlcmd import NAME

    found = re.fullmatch(
        rf'(?s)({NAME})\s*=\s*(?:"(.*)"|(.*))', setting.encode(errors="replace").decode()
    )
    if found is None:
        raise click.UsageError(f"-v takes NAME=VALUE, not {setting!r}.")
    return found[1], found[3] if found[2] is None else found[2]


@click.command()
@click.argument("files", nargs=-1, type=click.File("rb"), metavar="[FILE]...")
@click.option(
    "-Q", "--query", "texts", multiple=True, metavar="TEXT", help="Run this, after any files."
)
@click.option(
    "-v", "--variable", "settings", multiple=True, metavar="NAME=VALUE", help="Set $(NAME)."
)
@click.option("-x", "--no-variables", is_flag=True, help="Leave $(NAME) as it is.")
@click.option("--create-databases", is_flag=True, help="Create a missing database on USE or ALTER.")
@click.option("--stop-on-error", "-b", is_flag=True, help="Run no batch after one that failed.")
@click.option("--encoding", help="Of the files. Default: UTF-8 or UTF-16, else Windows-1252.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_option
def sql(
    files: tuple[BinaryIO, ...],
    texts: tuple[str, ...],
    settings: tuple[str, ...],
    no_variables: bool,
    create_databases: bool,
    stop_on_error: bool,
    encoding: str | None,
    as_csv: bool,
    as_json: bool,
) -> None:
    """Run T-SQL from files, standard input or -Q; with none of them, start a shell."""
    if as_csv and as_json:
        raise click.UsageError("Pass only one of --csv and --json.")
    if settings and no_variables:
        raise click.UsageError("Pass only one of -v and -x.")
    variables = None if no_variables else dict(map(_variable, settings))
    output = Json() if as_json else Csv() if as_csv else Tables()
    is_shell = not (files or texts) and sys.stdin.isatty()
    if not (files or texts or is_shell):
        files = (sys.stdin.buffer,)
    names = [str(getattr(file, "name", "<stdin>")) for file in files]
    sources = [
        (name, _read(f, name, encoding, output)) for name, f in zip(names, files, strict=True)
    ]
    sources += [("-Q", text.encode(errors="replace").decode()) for text in texts]
    with broker().transaction() as tx, closing(output):
        script = Script(tx, output, create_databases, variables)
        for name, text in sources:
            if not script.was_cancelled:
                script.run(text, name, stop_on_error)
        if is_shell:
            from brokerd.cli.shell import converse

            converse(script)
        if script.transactions:
            output.warn("A transaction was still open at the end, and was rolled back.")
        tx.rollback()
    if not is_shell and (script.was_cancelled or script.has_failed):
        click.get_current_context().exit(130 if script.was_cancelled else 1)


COMMANDS = [sql]
