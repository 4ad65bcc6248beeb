"""Definitions as TOML. The same definitions always give the same text."""

from datetime import datetime

import tomli_w

from brokerd.manifest.kinds import KINDS, LOCAL_ROUTE, USUAL_LOCAL_ROUTE, Definitions, Values


def document(databases: dict[str | None, Definitions]) -> str:
    """The database called None is the connection's, and goes at the top level."""
    blocks = []
    for database, definitions in databases.items():
        scope = [] if database is None else ["databases", database]
        blocks.append(_table(scope, definitions.options))
        for kind, objects in definitions.objects.items():
            for name, values in objects.items():
                # The option local_route stands for the usual route.
                if (kind, name, values) != ("routes", LOCAL_ROUTE, USUAL_LOCAL_ROUTE):
                    given = {k: v for k, v in values.items() if v != KINDS[kind].keys[k].default}
                    blocks.append(_table([*scope, kind, name], given))
    return "\n".join(blocks)


def literal(value: object) -> str:
    """A value on one line, for the list of changes."""
    match value:
        case datetime():
            return f"{value:%Y-%m-%dT%H:%M:%SZ}"
        case list():
            return f"[{', '.join(map(literal, value))}]"
        case dict():
            pairs = [f"{_key(key)} = {literal(value[key])}" for key in sorted(value)]
            return f"{{ {', '.join(pairs)} }}" if pairs else "{}"
    return _dumps({"value": value}).removeprefix("value = ").rstrip()


def _key(name: str) -> str:
    return _dumps({name: 0}).removesuffix(" = 0\n")


def _table(path: list[str], values: Values) -> str:
    """Each key is on one line, where tomli_w would spread lists and tables over many."""
    lines = [f"[{'.'.join(map(_key, path))}]\n"] if path else []
    for key, value in values.items():
        # A schema reads best on many lines, but tomli_w drops the CR of a CRLF in that form.
        if key == "schema" and "\r" not in value:
            lines.append(_dumps({key: value}, multiline=True))
        else:
            lines.append(f"{key} = {literal(value)}\n")
    return "".join(lines)


def _dumps(values: Values, multiline: bool = False) -> str:
    text = tomli_w.dumps(values, multiline_strings=multiline)
    # tomli_w escapes only ASCII's control characters, and a terminal obeys others too.
    return "".join(c if c.isprintable() or c in "\n\t" else f"\\U{ord(c):08X}" for c in text)
