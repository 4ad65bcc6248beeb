"""Commands that work on a data directory, not through a daemon."""

from pathlib import Path

import click

from brokerd.cli.common import json_option
from brokerd.cli.output import say, show_json
from brokerd_client.address import default_data_directory

data_option = click.option(
    "--data",
    envvar="BROKERD_DATA",
    type=click.Path(file_okay=False, path_type=Path),
    default=default_data_directory,
    metavar="DIR",
    help="The data directory.",
)


@click.command()
@data_option
@json_option
def check(data: Path, as_json: bool) -> None:
    """Verify a data directory without changing it. Its daemon may be running."""
    from brokerd.store import STORE_FILE, StoreError
    from brokerd.store.check import find_faults

    path = data.expanduser() / STORE_FILE
    try:
        faults = find_faults(path)
    except StoreError as error:
        raise click.ClickException(str(error)) from None
    if as_json:
        show_json({"ok": not faults, "faults": faults})
    else:
        for fault in faults:
            say(f"{fault}.")
        cure = "Keep a copy of the directory, then restore a backup."
        say(f"The store in {path.parent} is " + (f"damaged. {cure}" if faults else "sound."))
    if faults:
        click.get_current_context().exit(1)


COMMANDS = [check]
