"""Writes the manual's tables that come from the code. `make docs` runs it."""

import inspect
import json
import re
from pathlib import Path

import click

from brokerd import settings
from brokerd.admin.views import VIEWS
from brokerd.cli import cli
from brokerd.cli.root import TargetOption
from brokerd.engine.state import dialog_states
from brokerd.http import metrics
from brokerd_protocol import errors, frames, links, operations

ROOT = Path(__file__).resolve().parent.parent

_SECTION = re.compile(r"(<!-- generated: ([\w-]+) -->\n).*?(<!-- end generated -->)", re.DOTALL)


def _table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    cells = [[str(cell).replace("|", r"\|") for cell in line] for line in lines]
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)


def _code(names):
    return ", ".join(f"`{name}`" for name in names)


def _one_line(text):
    return " ".join(inspect.cleandoc(text).split())


def _errors():
    rows = [
        [number, f"`{error.__name__}`", _one_line(error.__doc__), "yes" * error.retryable]
        for number, error in sorted(errors.BY_NUMBER.items())
    ]
    return _table(["Number", "Class", "Meaning", "Retryable"], rows)


def _faults():
    rows = [[fault.value, f"`{fault.name}`", fault.meaning] for fault in errors.DialogFault]
    return _table(["Code", "`DialogFault`", "Meaning"], rows)


def _settings():
    rows = []
    for name, field in settings.FIELDS.items():
        default = "false" if field.shown is False else field.shown
        bounds = "{} to {}".format(*field.bounds) if field.bounds else ""
        rows.append([f"`{name}`", f"`{default}`", bounds, field.about])
    return _table(["Setting", "Default", "Range", "Meaning"], rows)


def _views():
    rows = [[f"`{name}`", _code(VIEWS[name].columns)] for name in sorted(VIEWS)]
    return _table(["View", "Columns"], rows)


def _metrics():
    rows = [[f"`brokerd_{name}`", _code(f.labels), f.about] for name, f in metrics.FAMILIES.items()]
    return _table(["Metric", "Labels", "Meaning"], rows)


def _states():
    rows = [
        [state, *(to if isinstance(to, str) else f"error {to.number}" for to in row.values())]
        for state, row in dialog_states.TABLE.items()
    ]
    return _table(["From", *dialog_states.INPUTS], rows)


def _leaves(group, path=()):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from _leaves(command, (*path, name))
        else:
            yield (*path, name), command


def _commands():
    rows = []
    for path, command in _leaves(cli):
        context = click.Context(command)
        arguments = [p for p in command.params if isinstance(p, click.Argument)]
        usage = [*path, *(argument.make_metavar(context) for argument in arguments)]
        own = [p for p in command.params if not isinstance(p, click.Argument | TargetOption)]
        flags = ["/".join(p.opts + p.secondary_opts) for p in own]
        options = "`--config`, and the [settings](settings.md)" if path == ("serve",) else None
        about = _one_line(command.help.partition("\n\n")[0])
        rows.append([f"`{' '.join(usage)}`", about, options or _code(flags)])
    return _table(["Command", "What it does", "Options"], rows)


def _fields(reader):
    described = []
    for name, kind in reader.kinds.items():
        default = f" = {json.dumps(reader.defaults[name])}" if name in reader.defaults else ""
        wanted = "headers" if name == "headers" else kind.wanted
        nil = ", or null" if kind.accepts(None) and default != " = null" else ""
        described.append(f"`{name}{default}`: {wanted}{nil}")
    return "<br>".join(described)


def _frames(readers):
    rows = [[f"`{name}`", _one_line(r.cls.__doc__), _fields(r)] for name, r in readers.items()]
    return _table(["`t`", "Purpose", "Fields"], rows)


def _operations():
    def kind(cls):
        if issubclass(cls, operations.Query):
            return "query"
        return "definition" if issubclass(cls, operations.Definition) else "action"

    rows = [[f"`{name}`", kind(r.cls), _fields(r)] for name, r in operations.READERS.items()]
    return _table(["`op`", "Kind", "Fields"], rows)


TABLES = {
    "errors": _errors,
    "faults": _faults,
    "settings": _settings,
    "views": _views,
    "metrics": _metrics,
    "states": _states,
    "commands": _commands,
    "client-frames": lambda: _frames(frames.READERS),
    "link-frames": lambda: _frames(links.READERS),
    "operations": _operations,
}


def pages():
    outside = [ROOT / name for name in ("README.md", "CONTRIBUTING.md", "protocol/SPEC.md")]
    return [*outside, *sorted(ROOT.glob("docs/*.md"))]


def tables_in(text):
    return [match[2] for match in _SECTION.finditer(text)]


def refreshed(text):
    return _SECTION.sub(lambda match: f"{match[1]}\n{TABLES[match[2]]()}\n{match[3]}", text)


def main():
    for page in pages():
        text = page.read_text("utf-8")
        if (fresh := refreshed(text)) != text:
            page.write_text(fresh, "utf-8")
            print(f"Rewrote {page.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
