"""Text to tokens, and a script to its batches."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from brokerd.sql.errors import SqlError, bad_syntax

WORD, NAME, VARIABLE, STRING, UNICODE = "word", "name", "variable", "string", "unicode"
NUMBER, BINARY, SYMBOL, END = "number", "binary", "symbol", "end"

RESERVED = frozenset(
    """ADD ALL ALTER AND ANY AS ASC AUTHORIZATION BACKUP BEGIN BETWEEN BREAK BROWSE BULK BY CASCADE
    CASE CHECK CHECKPOINT CLOSE CLUSTERED COALESCE COLLATE COLUMN COMMIT COMPUTE CONSTRAINT CONTINUE
    CONVERT CREATE CROSS CURRENT CURRENT_TIMESTAMP CURRENT_USER CURSOR DATABASE DBCC DEALLOCATE
    DECLARE DEFAULT DELETE DENY DESC DISTINCT DISTRIBUTED DROP ELSE END ESCAPE EXCEPT EXEC EXECUTE
    EXISTS FETCH FOR FOREIGN FROM FULL FUNCTION GOTO GRANT GROUP HAVING HOLDLOCK IDENTITY
    IDENTITY_INSERT IF IN INDEX INNER INSERT INTERSECT INTO IS JOIN KEY KILL LEFT LIKE MERGE
    NOCHECK NONCLUSTERED NOT NULL NULLIF OF OFF ON OPEN OPTION OR ORDER OUTER OVER PERCENT PIVOT
    PRIMARY PRINT PROC PROCEDURE PUBLIC RAISERROR RECONFIGURE REFERENCES RESTORE RETURN REVERT
    REVOKE RIGHT ROLLBACK SAVE SCHEMA SELECT SESSION_USER SET SHUTDOWN SOME SYSTEM_USER TABLE
    TABLESAMPLE THEN TO TOP TRAN TRANSACTION TRIGGER TRUNCATE UNION UNIQUE UNPIVOT UPDATE USE USER
    VALUES VIEW WAITFOR WHEN WHERE WHILE WITH""".split()
)

_TOKEN = re.compile(
    r"""(?P<blank>[\s\ufeff\u200b\x1a]+|--[^\n]*)
    |(?P<comment>/\*)
    |(?P<unicode>[Nn]'(?:[^']++|'')*+')
    |(?P<string>'(?:[^']++|'')*+')
    |(?P<name>\[(?:[^\]]++|\]\])*+\]|"(?:[^"]++|"")*+")
    |(?P<binary>0[xX][0-9a-fA-F]*)
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
    |(?P<variable>@[\w@\#$]*)
    |(?P<word>(?:[^\W\d]|\#)[\w@\#$]*)
    |(?P<symbol><>|[<>!+*/%&|^-]=|![<>]|::|.)""",
    re.VERBOSE | re.DOTALL,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")
_GO = re.compile(
    r"go(?:[^\S\n]+([0-9]{1,9}))?[^\S\n]*;?[^\S\n]*(?:--[^\n]*|/\*.*?\*/\s*?)?$", re.I | re.M
)
_LONGEST_NAME = 128


#: Called now and then during a long parse, with the number of tokens made since the last call.
Progress = Callable[[int], None]
TOKENS_PER_CALL = 128


class Token(NamedTuple):
    kind: str
    text: str  # without its quotes
    key: str  # what the grammar matches: a word in capitals or a symbol, else nothing
    line: int
    start: int
    stop: int


class Batch(NamedTuple):
    text: str
    line: int
    repeats: int = 1


def scan(text: str) -> Iterator[Token]:
    at, line = 0, 1
    while match := _TOKEN.match(text, at):
        kind, spelling, stop = match.lastgroup or "", match[0], match.end()
        if kind == "comment":
            stop = _comment_end(text, stop, line)
        elif kind in (STRING, UNICODE):
            content = spelling[1 + (kind == UNICODE) : -1].replace("''", "'")
            yield Token(kind, content.replace("\\\r\n", "").replace("\\\n", ""), "", line, at, stop)
        elif kind == NAME:
            yield Token(
                kind, spelling[1:-1].replace(spelling[-1] * 2, spelling[-1]), "", line, at, stop
            )
        elif kind == SYMBOL and spelling in "'\"[":
            near = text[stop : stop + 40].partition("\n")[0]
            raise bad_syntax(105, f"Unclosed quotation mark before '{near}'.", line)
        elif kind != "blank":
            key = spelling.upper() if kind in (WORD, SYMBOL) else ""
            yield Token(kind, spelling, key, line, at, stop)
        line += text.count("\n", at, stop)
        at = stop
    yield Token(END, "", "", line, at, at)


def tokenize(text: str, progress: Progress | None = None) -> list[Token]:
    tokens, scanned = list[Token](), scan(text)
    while part := list(islice(scanned, TOKENS_PER_CALL)):
        tokens += part
        if progress is not None:
            progress(len(part))
    for token in tokens:
        if token.kind in (WORD, VARIABLE, NUMBER) and len(token.text) > _LONGEST_NAME:
            raise bad_syntax(103, f"'{token.text[:40]}...' is too long.", token.line)
    return tokens


def batches(script: str) -> list[Batch]:
    """Cut at each line that is only GO, unless it is within a string or a comment."""
    found, start, line, last_stop = [], 0, 1, -1
    try:
        for token in scan(script):
            is_first = last_stop < 0 or script.find("\n", last_stop, token.start) >= 0
            if token.key == "GO" and is_first and (go := _GO.match(script, token.start)):
                found.append(Batch(script[start : token.start], line, int(go[1] or 1)))
                start, line = go.end() + 1, token.line + 1
            last_stop = token.stop
    except SqlError:
        pass  # the rest is one batch, which fails with this error when it is run
    found.append(Batch(script[start:], line))
    return [batch for batch in found if batch.text.strip()]


def with_quoted_strings(text: str, progress: Progress | None = None) -> str:
    """The text as QUOTED_IDENTIFIER OFF reads it, until it sets that option itself."""
    parts, at = [], 0
    for token in tokenize(text, progress):
        if token.key == "QUOTED_IDENTIFIER":
            break
        if token.kind == NAME and text[token.start] == '"':
            parts += [text[at : token.start], "'", token.text.replace("'", "''"), "'"]
            at = token.stop
    return "".join([*parts, text[at:]])


def _comment_end(text: str, at: int, line: int) -> int:
    depth = 1
    for mark in _COMMENT_MARK.finditer(text, at):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    raise bad_syntax(113, "Missing end comment mark '*/'.", line)
