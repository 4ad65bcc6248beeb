"""Checks tables of T-SQL scripts, in which each case is `script -> all that it gives`.

A case may take several lines, and ` GO ` ends a batch. Its results, `error N`, `print TEXT` and
`notice` are joined by ` | `. A result is `empty`, or rows such as `1,a 2,NULL`.
"""

import re

from support.sql_scripts import output


def transcript(tx, text):
    said = []
    for item in (item for batch in text.split(" GO ") for item in output(tx, batch)):
        if "columns" in item:
            said.append([])
        for row in item.get("rows", ()):
            said[-1].append(",".join("NULL" if value is None else str(value) for value in row))
        if "error" in item:
            said.append([f"error {item['error']['number']}"])
        elif "print" in item:
            said.append([f"print {item['print']}".strip()])
        elif "notice" in item:
            said.append(["notice"])
    return " | ".join(" ".join(part) or "empty" for part in said) or "nothing"


def mismatches(broker, table, setup=""):
    """Each case has a session of its own, which runs `setup` first."""
    wrong = []
    for case in re.findall(r"(?s)(.*?)\s-> ([^\n]*)", table):
        text, expected = (" ".join(part.split()) for part in case)
        with broker.transaction() as tx:
            assert transcript(tx, " ".join(setup.split())) == "nothing"
            if (found := transcript(tx, text)) != expected:
                wrong.append(f"{text}\n    gave {found}, not {expected}")
    return "\n".join(wrong)
