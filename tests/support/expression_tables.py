"""Checks tables of T-SQL expressions, in which each line is `expression -> expected`.

What is expected is a Python literal, `error N`, `type T`, or for a condition `true`, `false` or
`unknown`. A decimal or a date is its text. A line that starts with SELECT or DECLARE is a batch.
"""

import ast

_TRUTHS = {"true": 1, "false": 0, "unknown": None}
_TYPE = """
    SELECT {} AS c INTO #typed {}
    SELECT TYPE_NAME(system_type_id), max_length, precision, scale FROM tempdb.sys.columns
"""


def mismatches(outcome, table, source=""):
    """`source` is a FROM clause for the expressions. With one, a list is a column's values."""
    wrong = []
    for line in table.strip().splitlines():
        text, _, written = line.strip().rpartition(" -> ")
        word, _, rest = written.partition(" ")
        if word == "type":
            expected, found = rest, _type_name(outcome(_TYPE.format(text, source)))
        elif word in _TRUTHS:
            expected = _TRUTHS[word]
            found = outcome(f"SELECT CASE WHEN {text} THEN 1 WHEN NOT ({text}) THEN 0 END")
        else:
            expected = ("error", int(rest)) if word == "error" else ast.literal_eval(written)
            is_batch = text.startswith(("SELECT", "DECLARE"))
            found = outcome(text if is_batch else f"SELECT {text} {source}")
            if isinstance(found, list) and all(len(row) == 1 for row in found):
                found = [value for (value,) in found]
        if repr(found) != repr(expected):
            wrong.append(f"{text} gave {found!r}, not {expected!r}")
    return "\n".join(wrong)


def _type_name(found):
    if not isinstance(found, list) or not found:
        return found
    ((name, length, precision, scale),) = found
    if name.endswith(("char", "binary")):
        return f"{name}({'max' if length < 0 else length // (1 + name.startswith('n'))})"
    if name in ("decimal", "numeric"):
        return f"decimal({precision},{scale})"
    return f"{name}({scale})" if name == "datetimeoffset" else name
