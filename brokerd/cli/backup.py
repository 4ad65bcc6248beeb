"""`brokerd backup` and `brokerd restore`."""

import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from brokerd.cli.common import broker
from brokerd.cli.output import say
from brokerd.cli.storage import data_option, locked, storage_errors
from brokerd_client.internal import ask


@click.command("backup")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def back_up(file: Path, force: bool) -> None:
    """Write one consistent, verified cut of the running daemon to FILE. It holds secrets."""
    from brokerd.store import backup

    if file.exists() and not force:
        raise click.ClickException(f"{file} exists. Choose another name, or pass --force.")
    if not file.absolute().parent.is_dir():
        raise click.ClickException(f"There is no directory {file.parent}. Create it first.")
    connected = broker()
    with _scratch_folder(file.absolute().parent) as folder:
        snapshot = ask(connected, "backup")
        total = sum(snapshot["files"].values())
        bar: Any = click.progressbar(length=total, label="Copying", file=sys.stderr)
        with bar:
            for name in snapshot["files"]:
                with backup.place(folder, name).open("wb") as copy:
                    while piece := ask(
                        connected, "read_backup", id=snapshot["id"], file=name, offset=copy.tell()
                    ):
                        bar.update(copy.write(piece))
        ask(connected, "read_backup", id=snapshot["id"])
        backup.pack(folder, file.absolute())
    say(f"Wrote and verified {file} ({file.stat().st_size / 1e6:,.1f} MB).")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@data_option
@click.option("--as-copy", is_flag=True, help="Give it a new identity, new secrets and no links.")
@click.option("--force", is_flag=True, help="Move what DIR holds aside, into DIR/replaced-TIME.")
def restore(file: Path, data: Path, as_copy: bool, force: bool) -> None:
    """Make a data directory from a backup. Then start the daemon on it."""
    from brokerd.sqlite import syncs
    from brokerd.store import STORE_FILE, backup

    data = data.expanduser()
    with locked(data), _scratch_folder(data) as folder:
        old = [
            path for path in data.iterdir() if path != folder and path.name not in _IGNORED_FILES
        ]
        if old and not force:
            raise click.ClickException(f"{data} is not empty. Choose another, or pass --force.")
        backup.unpack(file, folder)
        (folder / backup.RESTORED).touch(mode=0o600)
        if as_copy:
            for name in backup.SECRETS:
                (folder / name).unlink(missing_ok=True)
            (folder / backup.AS_COPY).touch(mode=0o600)
        if old:
            aside = Path(
                tempfile.mkdtemp(prefix=time.strftime("replaced-%Y%m%d-%H%M%S-"), dir=data)
            )
            for path in old:
                path.rename(aside / path.name)
            say(f"What was there is now in {aside}.")
        for path in sorted(folder.iterdir(), key=lambda path: path.name == STORE_FILE):
            path.rename(data / path.name)  # the store goes last, so a crash leaves no partial one
            syncs.sync_path(data)
    say(f"Restored {file} to {data}. Start it with `brokerd serve --data {data}`.")


_IGNORED_FILES = ("daemon.lock", "lost+found")


@contextmanager
def _scratch_folder(parent: Path) -> Iterator[Path]:
    with storage_errors(), tempfile.TemporaryDirectory(prefix=".brokerd-", dir=parent) as folder:
        yield parent / Path(folder).name


COMMANDS = [back_up, restore]
