"""Commands that work on a data directory, not through a daemon."""

from collections.abc import Iterator
from contextlib import contextmanager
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
    from brokerd.store import STORE_FILE
    from brokerd.store.check import find_faults

    path = data.expanduser() / STORE_FILE
    with storage_errors():
        faults = find_faults(path)
    if as_json:
        show_json({"ok": not faults, "faults": faults})
    else:
        say(*(f"{fault}." for fault in faults))
        cure = "Keep a copy of the directory, then restore a backup."
        say(f"The store in {path.parent} is " + (f"damaged. {cure}" if faults else "sound."))
    if faults:
        click.get_current_context().exit(1)


@click.command()
@data_option
@json_option
def compact(data: Path, as_json: bool) -> None:
    """Return a stopped daemon's free space to the disk, and let its files shrink from then on."""
    from brokerd.store import STORE_FILE
    from brokerd.store.compact import compact as compact_files

    data, done = data.expanduser(), []
    if not (data / STORE_FILE).exists():  # or taking the lock would make the directory
        raise click.ClickException(f"There is no store in {data}. Check --data.")
    with locked(data):
        for one in compact_files(data):
            done.append({"file": one.file, "before": one.before, "after": one.after})
            if not as_json:
                say(f"{one.file}: {one.before / 1e6:,.1f} MB, now {one.after / 1e6:,.1f} MB.")
    if as_json:
        show_json(done)


@contextmanager
def locked(data: Path) -> Iterator[None]:
    """Keeps any daemon out of the directory."""
    from brokerd import daemon

    try:
        with storage_errors(), daemon.lock_directory(data):
            yield
    except daemon.DaemonError as error:
        raise click.ClickException(str(error)) from None


@contextmanager
def storage_errors() -> Iterator[None]:
    from brokerd.sqlite.faults import obstacle
    from brokerd.store import StoreError

    try:
        yield
    except StoreError as error:
        raise click.ClickException(str(error)) from None
    except OSError as error:
        said = f"Cannot use {error.filename or 'the disk'}: {error.strerror}."
        raise click.ClickException(f"{said} {obstacle(error) or ''}".rstrip()) from None


COMMANDS = [check, compact]
