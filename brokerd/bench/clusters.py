"""A throwaway cluster of real nodes, for the demo, the benchmarks and the tests."""

import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from brokerd.throwaway import ChildDaemon, ChildFailed, brokerd_command, spare_port
from brokerd_client.address import format_url, parse

_TIMEOUT = 60


class ChildNode(ChildDaemon):
    def __init__(self, directory: Path, *flags: str) -> None:
        directory.mkdir(exist_ok=True)
        self.name, self.port, self.link_port = directory.name, spare_port(), spare_port()
        places = f"--listen=127.0.0.1:{self.port}", f"--link=127.0.0.1:{self.link_port}"
        super().__init__(directory, f"--node-name={self.name}", *places, *flags)

    @property
    def is_listening(self) -> bool:
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1):
            return True
        return False

    def destroy(self) -> None:
        self.kill()
        shutil.rmtree(self.data)


class ChildCluster:
    def __init__(
        self, directory: Path, postgres: str, *flags: str, size: int = 2, name: str = ""
    ) -> None:
        self.postgres, self.key = postgres, directory / "cluster.key"
        self.name = name or f"cluster_{secrets.token_hex(4)}"
        own = f"--cluster={postgres}", f"--cluster-key={self.key}", f"--cluster-name={self.name}"
        self.nodes = [ChildNode(directory / f"node-{n}", *own, *flags) for n in range(1, size + 1)]

    @property
    def url(self) -> str:
        first, places = parse(self.nodes[0].url), (f"127.0.0.1:{node.port}" for node in self.nodes)
        return format_url(",".join(places), first.user, first.secret, "master", first.fingerprint)

    def initialise(self) -> None:
        """From the first node's directory, which may hold a single daemon's data."""
        command, environment = brokerd_command()
        command += ["cluster", "init", self.postgres, f"--data={self.nodes[0].data}"]
        command += [f"--key={self.key}", f"--cluster-name={self.name}"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise ChildFailed(done.stderr.strip().removeprefix("brokerd: "))

    def start(self) -> None:
        self.nodes[0].start()
        self.primary()
        for node in self.nodes[1:]:
            node.start()

    def primary(self) -> ChildNode:
        """Waits until a node listens. One that is paused still does."""
        deadline = time.monotonic() + _TIMEOUT
        while time.monotonic() < deadline:
            for node in self.nodes:
                if node.is_listening:
                    return node
            time.sleep(0.01)
        raise ChildFailed("No node has taken over.")

    def kill(self) -> None:
        for node in self.nodes:
            node.kill()


@contextmanager
def throwaway_cluster(
    postgres: str, *flags: str, size: int = 2, parent: Path | None = None
) -> Iterator[ChildCluster]:
    with tempfile.TemporaryDirectory(prefix="brokerd-", dir=parent) as directory:
        cluster = ChildCluster(Path(directory), postgres, *flags, size=size)
        try:
            cluster.initialise()
            cluster.start()
            yield cluster
        finally:
            cluster.kill()
