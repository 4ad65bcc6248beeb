"""The top of the command line: its help, and the options that say which daemon to use."""

from collections.abc import Iterable
from pathlib import Path

import click

from brokerd import build
from brokerd.cli import completion

#: Every command, under the task that it is for.
TASKS = {
    "Run a daemon": "serve demo cluster backup restore check compact bench",
    "Define": """apply export database service queue contract message-type topic schedule route
        priority event-notification""",
    "Send and receive": "post publish request send receive cancel end timer move next-group state",
    "Run applications": "work outbox sql",
    "Watch": "status top diagnose view peek find causes",
    "Repair": "retry discard redirect purge kill resolve",
    "Give access": "user grant revoke token link",
}
#: Those that use no running daemon, or only one that --url names.
_WITHOUT_DAEMON = (
    *"serve demo restore check compact bench".split(),
    *("cluster init", "cluster leave", "cluster rotate"),
    *("outbox init", "outbox status", "outbox retry"),
)


class TargetOption(click.Option):
    """It may stand before the command or after it. `common.target` reads it."""


def _target_options() -> list[click.Parameter]:
    def note(context: click.Context, option: click.Parameter, value: object) -> None:
        if value is not None:
            context.meta[option.opts[0].removeprefix("--")] = value

    def option(flag: str, about: str, metavar: str, kind: object = str) -> click.Parameter:
        names = [f"--{flag}", f"target_{flag}"]
        return TargetOption(
            names, help=about, metavar=metavar, type=kind, callback=note, expose_value=False
        )

    folder = click.Path(file_okay=False, path_type=Path)
    return [
        option("url", "The daemon to use. Default: BROKERD_URL, else the local one.", "URL"),
        option("database", "Use this database instead of the URL's.", "NAME"),
        option("data", "Use the daemon that has this data directory.", "DIR", folder),
    ]


class Root(click.Group):
    def __init__(self, commands: Iterable[click.Command]) -> None:
        super().__init__(
            "brokerd",
            params=_target_options(),
            help="Ordered, exactly-once, transactional messaging. Start with `brokerd serve`.",
            context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
        )
        said = f"%(prog)s, version %(version)s, {build.BUILD} build"
        click.version_option(package_name="brokerd", prog_name="brokerd", message=said)(self)
        for command in commands:
            self.add_command(command)
            _equip(command, str(command.name))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        room = formatter.width - width - 6
        for task, names in TASKS.items():
            with formatter.section(task):
                formatter.write_dl(
                    [
                        (name.ljust(width), self.commands[name].get_short_help_str(room))
                        for name in names.split()
                    ]
                )


def _prefer_earlier_data(context: click.Context, option: click.Parameter, value: object) -> object:
    """A command that works on the directory itself has a --data of its own."""
    is_given = context.get_parameter_source("data") is click.core.ParameterSource.COMMANDLINE
    return value if is_given else context.meta.get("data", value)


def _equip(command: click.Command, path: str) -> None:
    if path in _WITHOUT_DAEMON:
        for option in (one for one in command.params if one.name == "data"):
            option.callback = _prefer_earlier_data
        return
    command.params += _target_options()
    completion.equip(command, path)
    for name, child in getattr(command, "commands", {}).items():
        _equip(child, f"{path} {name}")
