"""Each peer's settings. All listen on loopback only, and sync before they acknowledge."""

import os
import pwd
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from bench import Unavailable
from bench.processes import HOST, free_ports, is_listening, running
from bench.programs import last_words

_PLAIN = ("--no-locale", "--encoding=UTF8", "--no-sync")


class Server(NamedTuple):
    url: str
    pid: int


@contextmanager
def postgresql(program: Path, directory: Path) -> Iterator[Server]:
    (port,) = free_ports(1)
    account: dict[str, Any] = {}
    if os.geteuid() == 0:  # PostgreSQL refuses to run as root
        nobody = pwd.getpwnam("nobody")
        os.chown(directory, nobody.pw_uid, nobody.pw_gid)
        account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
    data, initdb = directory / "data", program.resolve().with_name("initdb")
    try:
        made = subprocess.run(
            [initdb, "-D", data, "-U", "bench", "-A", "trust", *_PLAIN],
            capture_output=True,
            text=True,
            cwd=directory,
            **account,
        )
    except PermissionError as error:
        cure = "Choose a --cache and a --dir that the user nobody can reach"
        raise Unavailable(f"{error}. {cure}" if account else str(error)) from None
    if made.returncode:
        raise Unavailable(f"initdb failed: {last_words(made.stderr)}")
    settings = {
        "port": port,
        "listen_addresses": HOST,
        "unix_socket_directories": "",
        "fsync": "on",
        "synchronous_commit": "on",
        "shared_buffers": "512MB",
        "max_wal_size": "4GB",
        # A queue's table looks empty to the planner, which would then scan its dead rows.
        "enable_seqscan": "off",
        "enable_bitmapscan": "off",
        "jit": "off",
    }
    with running(
        [program, "-D", data, *(f"--{name}={value}" for name, value in settings.items())],
        directory,
        lambda said: "ready to accept connections" in said,
        stop=signal.SIGINT,
        **account,
    ) as pid:
        yield Server(f"postgresql://bench@{HOST}:{port}/postgres?sslmode=disable", pid)


@contextmanager
def redis(program: Path, directory: Path) -> Iterator[Server]:
    (port,) = free_ports(1)
    place = ["--bind", HOST, "--port", str(port), "--dir", str(directory)]
    durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
    with running(
        [program, *place, *durable], directory, lambda said: "Ready to accept" in said
    ) as pid:
        yield Server(f"redis://{HOST}:{port}", pid)


@contextmanager
def rabbitmq(program: Path, directory: Path) -> Iterator[Server]:
    port, node_port, epmd_port = free_ports(3)
    (directory / "plugins").write_text("[].\n")
    (directory / "rabbitmq.conf").write_text(
        f"listeners.tcp.1 = {HOST}:{port}\n"
        f"distribution.listener.interface = {HOST}\n"
        f"distribution.listener.port_range.min = {node_port}\n"
        f"distribution.listener.port_range.max = {node_port}\n"
    )
    path = os.pathsep.join([str(program.parent), *os.get_exec_path()])
    environment = {
        "PATH": path,
        "HOME": str(directory),
        "LANG": "C.UTF-8",
        "ERL_EPMD_ADDRESS": HOST,
        "ERL_EPMD_PORT": str(epmd_port),
        "RABBITMQ_NODENAME": "compare@localhost",
        "RABBITMQ_DIST_PORT": str(node_port),
        "RABBITMQ_CONFIG_FILE": str(directory / "rabbitmq.conf"),
        # These two do not exist. Naming them keeps out the machine's own configuration.
        "RABBITMQ_CONF_ENV_FILE": str(directory / "rabbitmq-env.conf"),
        "RABBITMQ_ADVANCED_CONFIG_FILE": str(directory / "advanced.config"),
        "RABBITMQ_MNESIA_BASE": str(directory / "data"),
        "RABBITMQ_LOG_BASE": str(directory / "log"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(directory / "plugins"),
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1}",
    }
    epmd = shutil.which("epmd", path=path)
    if epmd is None:
        raise Unavailable("Erlang's epmd is neither beside rabbitmq-server nor on PATH")
    # Left to Erlang, epmd would start as a daemon and outlive us.
    mapper = [epmd, "-address", HOST, "-port", str(epmd_port)]
    with (
        running(mapper, directory, lambda _: is_listening(epmd_port), env=environment),
        running([program], directory, lambda _: is_listening(port), env=environment) as pid,
    ):
        yield Server(f"amqp://guest:guest@{HOST}:{port}/", pid)


@contextmanager
def nats(program: Path, directory: Path) -> Iterator[Server]:
    (port,) = free_ports(1)
    config = directory / "nats.conf"
    config.write_text(
        f'listen: {HOST}:{port}\njetstream {{ store_dir: "{directory}", sync_interval: always }}\n'
    )
    with running([program, "-c", config], directory, lambda said: "Server is ready" in said) as pid:
        yield Server(f"nats://{HOST}:{port}", pid)
