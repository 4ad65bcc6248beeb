"""Making a cluster from a data directory, taking one out again, and changing shared secrets."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing, nullcontext
from pathlib import Path
from typing import NamedTuple

from brokerd import daemon
from brokerd.cluster import errors, membership, roster, snapshots
from brokerd.cluster.errors import ClusterError
from brokerd.cluster.keys import ClusterKey
from brokerd.cluster.log import Kind, Overview, Record, Snapshot
from brokerd.cluster.membership import Membership
from brokerd.cluster.postgres import PostgresLog
from brokerd.cluster.records import Epoch
from brokerd.cluster.standby import Standby
from brokerd.runtime.replication import GONE, ClusterStatus
from brokerd.security import certificate
from brokerd.security.admin import SECRET_FILE, Admin, new_secret
from brokerd.sqlite.positions import MEMBER_FILE
from brokerd.sqlite.syncs import sync_path
from brokerd.store import STORE_FILE, replica
from brokerd.store.backup import RESTORED
from brokerd_client.address import URL_FILE

_TIMEOUT = 10.0
_FIRST_HEAD = 2  # a new log has a claim and a resignation
_BEFORE_THE_LOG = Record(0, b"", Kind.BEAT, b"", 0)


class Place(NamedTuple):
    """Where a cluster's log is."""

    url: str
    name: str
    trusts_storage: bool

    @asynccontextmanager
    async def open(self) -> AsyncIterator[PostgresLog]:
        source = PostgresLog(self.url, self.name, self.trusts_storage, _TIMEOUT)
        try:
            yield source
        finally:
            await source.close()


async def initialise(
    place: Place, directory: Path, key_file: Path, tls_names: Sequence[str], force: bool
) -> int:
    """The directory, which the caller has locked, becomes the first node's. Returns its size."""
    async with place.open() as source:
        if not force and Membership.read(directory):
            raise ClusterError(
                f"{directory} belongs to a cluster already. Start it with `brokerd serve "
                "--cluster`; or, to make a new log from its files, pass --force."
            )
        if (exists := await source.has_cluster()) and not force:
            raise ClusterError(
                f"The schema {place.name!r} is in use. To add a node, start `brokerd serve "
                "--cluster` on an empty directory. For another cluster, choose another "
                "--cluster-name. To replace this one's log with this directory, pass --force."
            )
        if exists:  # the survey also fails if the tables are someone else's
            overview = await _require_stopped(source, "--force replaces the log")
            _require_better_copy(directory, overview, place.name)
        key = ClusterKey.read(key_file, creates=True)
        if Membership.read(directory):
            release(directory, may_be_behind=True)
        await daemon.settle(directory)
        Admin(directory)
        certificate.make_own(directory, tls_names)
        epoch = Epoch(key, secrets.token_bytes(16))
        claim = epoch.claim(_BEFORE_THE_LOG, "")
        # The directory joins first. If the rest fails, it cannot run alone beside a cluster.
        member = Membership.enter(directory, secrets.token_bytes(16))
        replica.stamp(directory, claim.position)
        (directory / URL_FILE).unlink(missing_ok=True)
        sealed = membership.seal_secrets(key, membership.read_secrets(directory))
        first = [claim, epoch.record(claim, Kind.RESIGNATION)]
        may_exist = False  # the tables are committed only after the last chunk

        async def upload(folder: Path) -> AsyncIterator[tuple[Snapshot, bytes]]:
            nonlocal may_exist
            async for chunk in snapshots.chunks(key, snapshots.new(claim.position), folder):
                yield chunk
            may_exist = True

        try:
            async with snapshots.copied(directory, nullcontext) as (folder, _):
                await source.create(member.cluster, sealed, first, upload(folder), replaces=exists)
        except BaseException as error:
            if not (may_exist or exists):
                release(directory, may_be_behind=False)
            elif isinstance(error, errors.Unavailable):
                raise ClusterError(f"{error} Then run this again, with --force.") from None
            raise
        return (await source.survey(None)).snapshot.size


def _require_better_copy(directory: Path, overview: Overview, name: str) -> None:
    """The log may be the last copy of what the directory lacks."""
    if not (directory / STORE_FILE).exists():
        raise ClusterError(
            f"{directory} has no data, and --force would replace all of the cluster's with "
            f"nothing. Check --data. To start empty, first drop the schema {name!r}."
        )
    member, position = Membership.read(directory), replica.position_of(directory)
    is_follower = member and member.cluster == overview.cluster and overview.halted is None
    # A log that no node has added to is that of an `init` which failed at its end.
    if is_follower and position and position.number < overview.head.number > _FIRST_HEAD:
        raise ClusterError(
            f"The log has records that {directory} lacks. Run `brokerd cluster leave` on it "
            "first, which catches up."
        )


async def leave(place: Place, directory: Path, key_file: Path) -> None:
    """Catch up, halt the cluster for good, and make the directory a single daemon's."""
    member, key = member_of(directory), ClusterKey.read(key_file)
    async with place.open() as source:
        cure = "To go on with what these files have, pass --force."
        try:
            overview = await _require_stopped(source, "Leaving ends the cluster")
        except errors.Unavailable as error:
            raise ClusterError(f"{error} {cure}") from None
        if overview.halted is not None:
            raise ClusterError(f"{errors.Halted(overview.halted)} {cure}")
        status = ClusterStatus(place.name, "`brokerd cluster leave`")

        def give_up_on_a_fault() -> None:
            for problem in status.problems.values():
                raise ClusterError(problem)

        idle = snapshots.Snapshotter(source, key, directory, status)
        standby = Standby(source, key, member.cluster, directory, status, idle, give_up_on_a_fault)
        try:
            writer = await standby.claim(timeout=roster.GONE_AFTER)
            beating = asyncio.create_task(writer.beat())
            await standby.reach(writer.claimed_at)
        finally:
            await standby.close()
        membership.write_secrets(directory, membership.open_secrets(key, overview.secrets))
        await source.halt(
            "One of its directories has left it, to run as a single daemon. To form it anew, run "
            "`brokerd cluster init --force` on that one, and empty the others."
        )
        await writer.mark(Kind.BEAT)  # which fails if a node claimed the log before the halt
        beating.cancel()
    release(directory, may_be_behind=False)


def member_of(directory: Path) -> Membership:
    if (member := Membership.read(directory)) is None:
        raise ClusterError(f"{directory} belongs to no cluster. Check --data.")
    return member


def release(directory: Path, may_be_behind: bool) -> None:
    """Make the directory a single daemon's. If it may lack commits, that counts as a restore."""
    if not (directory / STORE_FILE).exists():
        raise ClusterError(f"{directory} has none of the cluster's data. Use another node's.")
    if replica.position_of(directory) is not None:
        with closing(replica.Replica(directory)) as files:
            if not files.is_whole:
                raise ClusterError(
                    f"The files in {directory} are at different positions of the log, as after a "
                    "crash, and only the log could bring them together. Use another node's."
                )
    if may_be_behind:
        (directory / RESTORED).touch(mode=0o600)
    replica.stamp(directory, None)
    for name in (URL_FILE, MEMBER_FILE):
        (directory / name).unlink(missing_ok=True)
    sync_path(directory)


async def rotate(
    place: Place, key_file: Path, admin_secret: bool, tls_names: Sequence[str] | None
) -> None:
    """With `tls_names`, also make a new certificate, which keeps the old one's names too."""
    key = ClusterKey.read(key_file)
    async with place.open() as source:
        shared = membership.open_secrets(key, (await source.survey(None)).secrets)
        if admin_secret:
            shared[SECRET_FILE] = new_secret()
        if tls_names is not None:
            names = [*certificate.names_in(shared[certificate.OWN_FILE]), *tls_names]
            shared[certificate.OWN_FILE] = certificate.generate(names).strip()
        await source.replace_secrets(membership.seal_secrets(key, shared))


async def _require_stopped(source: PostgresLog, why: str) -> Overview:
    """A node that has just been killed looks alive for a moment, so this waits that long."""
    deadline = asyncio.get_running_loop().time() + roster.GONE_AFTER + 1
    while True:
        overview = await source.survey(None)
        running = [node.name for node in roster.nodes_of(overview, None) if node.role != GONE]
        if not running:
            return overview
        if asyncio.get_running_loop().time() > deadline:
            raise ClusterError(f"{why}, so first stop its nodes: {', '.join(running)}.")
        await asyncio.sleep(0.25)
