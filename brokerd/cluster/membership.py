"""What a node's directory holds besides its data: whose it is, and the secrets that all share."""

import secrets
from pathlib import Path
from typing import NamedTuple, Self

import msgpack

from brokerd.cluster.errors import ClusterError
from brokerd.cluster.keys import ClusterKey
from brokerd.security.admin import write_private
from brokerd.sqlite.positions import MEMBER_FILE
from brokerd.sqlite.syncs import sync_path
from brokerd.store.backup import SECRETS

_ID_SIZE = 16


class Membership(NamedTuple):
    cluster: bytes
    directory: bytes

    @classmethod
    def read(cls, directory: Path) -> Self | None:
        path = directory / MEMBER_FILE
        try:
            return cls(*map(bytes.fromhex, path.read_text("utf-8-sig").split()))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError):
            cure = "Empty the directory, and the node will catch up."
            raise ClusterError(f"{path} is damaged. {cure}") from None

    @classmethod
    def enter(cls, directory: Path, cluster: bytes) -> Self:
        made = cls(cluster, secrets.token_bytes(_ID_SIZE))
        write_private(directory / MEMBER_FILE, f"{made.cluster.hex()} {made.directory.hex()}")
        sync_path(directory)
        return made


def read_secrets(directory: Path) -> dict[str, str]:
    return {name: (directory / name).read_text("utf-8-sig").strip() for name in SECRETS}


def write_secrets(directory: Path, shared: dict[str, str]) -> None:
    for name in SECRETS:
        path = directory / name
        if not path.exists() or path.read_bytes().strip() != shared[name].encode():
            write_private(path, shared[name])


def seal_secrets(key: ClusterKey, shared: dict[str, str]) -> bytes:
    salt = secrets.token_bytes(_ID_SIZE)
    return salt + key.cipher("secrets", salt).seal(0, msgpack.packb(shared))


def open_secrets(key: ClusterKey, sealed: bytes) -> dict[str, str]:
    return dict(
        msgpack.unpackb(key.cipher("secrets", sealed[:_ID_SIZE]).open(0, sealed[_ID_SIZE:]))
    )
