"""The `brokerd` command."""

import os
import sys
from typing import NoReturn

import click

from brokerd.cli import (
    backup,
    bench,
    cluster,
    definitions,
    demo,
    diagnose,
    links,
    manifest,
    messaging,
    monitoring,
    outbox,
    repairs,
    search,
    serve,
    sql,
    storage,
    users,
    views,
    work,
)
from brokerd.cli.output import printable
from brokerd.cli.root import Root
from brokerd.throwaway import ChildFailed
from brokerd_client import BrokerError

_MODULES = (
    *(serve, definitions, manifest, links, messaging, sql, views, search, monitoring, work),
    *(outbox, repairs, users, diagnose, storage, backup, cluster, demo, bench),
)

cli = Root(command for module in _MODULES for command in module.COMMANDS)


def main() -> NoReturn:
    """Runs the command, and reports any failure as one line on stderr."""
    if sys.stdout is None:
        _fail("Standard output is closed. Redirect it to /dev/null instead.")
    try:
        status = cli(prog_name="brokerd", standalone_mode=False)
        sys.stdout.flush()
        sys.exit(status)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        sys.exit(2)
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "brokerd"
        said = error.format_message()
        _fail(f"{said}{'' if said.endswith(('.', '?')) else '.'} See `{path} --help`.", 2)
    except click.ClickException as error:
        _fail(error.format_message())
    except BrokerError as error:
        _fail(f"{error} (error {error.number})")
    except click.Abort:
        sys.exit(130)
    except (ChildFailed, OSError) as error:
        os.dup2(
            os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno()
        )  # stdout itself may have failed
        is_output = isinstance(error, OSError) and error.filename is None
        _fail(f"Cannot write the output: {error}." if is_output else str(error))


def _fail(message: str, status: int = 1) -> NoReturn:
    click.echo(f"brokerd: {printable(message)}", err=True)
    sys.exit(status)
