"""`brokerd serve`."""

import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click
import msgpack

from brokerd import logs, settings
from brokerd.cli.common import Parsed, given, options, require_cluster_extra

log = logging.getLogger("brokerd")

_IGNORED = ("SIGHUP", "SIGUSR1", "SIGUSR2", "SIGALRM")  # by name, as Windows lacks them
_PATHS: dict[object, str] = {settings.directory: "dir", settings.file: "file"}
_METAVARS: dict[object, str] = {
    settings.directory: "DIR",
    settings.file: "FILE",
    settings.address: "HOST:PORT",
    settings.seconds: "TIME",
    settings.count: "N",
    settings.http_address: "HOST:PORT",
    settings.host_names: "A,B,...",
    settings.bearer_token: "TOKEN",
    settings.log_format: "FORMAT",
    settings.postgres_url: "URL",
    settings.schema_name: "NAME",
    settings.node_name: "NAME",
}


def _flag(name: str) -> Callable[[Any], Any]:
    parse, shown, about, _ = settings.FIELDS[name]
    flag, variable = "--" + name.replace("_", "-"), f"BROKERD_{name.upper()}"
    option = partial(click.option, flag, envvar=variable, show_envvar=True, default=None)
    if parse is settings.switch:
        return option(is_flag=True, help=about)
    return option(
        type=Parsed(name, partial(settings.parse, name), _PATHS.get(parse, "")),
        metavar=_METAVARS.get(parse, "SIZE"),
        help=f"{about}  [default: {shown}]",
    )


def _outlive_the_terminal() -> None:
    for name in _IGNORED:  # with a handler, because activated readers would inherit SIG_IGN
        signal.signal(signal.Signals[name], lambda *_: None)
    # A socket or a file must not take the number of a standard stream that was closed.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


@click.command()
@click.option(
    "--config",
    envvar="BROKERD_CONFIG",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A TOML file of settings.",
)
@options(*map(_flag, settings.FIELDS))
def serve(config: Path | None, **flags: Any) -> None:
    """Run the daemon.

    Each option is also a variable (BROKERD_MAX_BODY) and a key in the file (max_body). A flag
    beats a variable, and a variable beats the file.
    """
    _outlive_the_terminal()
    import resource

    import uvloop

    from brokerd import daemon

    async def run(chosen: settings.Settings) -> None:
        logs.start(chosen.log_format)
        if msgpack.Packer.__module__.endswith("fallback"):
            log.warning("msgpack lacks its C extension here, so brokerd is many times slower.")
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stop.set)
        for name in _IGNORED:
            said = "Ignored %s. Settings are read at start, and SIGTERM stops the daemon."
            loop.add_signal_handler(signal.Signals[name], log.info, said, name)
        if chosen.cluster is None:
            await daemon.serve(chosen, stop)
        else:
            require_cluster_extra()
            from brokerd.cluster import process

            await process.serve(chosen, stop)

    with suppress(ValueError, OSError):  # each connection is a file
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # The engine's garbage is rarely cyclic, and a full collection walks the whole cache.
    gc.freeze()
    gc.set_threshold(50_000, 2, 1000)  # a middle collection walks at most 200,000 new objects
    # The syncing thread needs the interpreter twice a batch, and should not wait 5 ms for it.
    sys.setswitchinterval(0.0003)
    try:
        from_file = {} if config is None else settings.read_file(config)
        uvloop.run(run(settings.Settings(**from_file | given(flags))))
    except (settings.SettingError, daemon.DaemonError) as error:
        raise click.ClickException(str(error)) from None


COMMANDS = [serve]
