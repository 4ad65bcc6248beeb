"""Why a node cannot go on. Each message says what to do."""

from pathlib import Path


class ClusterError(Exception):
    """The node must stop until someone has dealt with this."""


class Unavailable(Exception):
    """A call to the log failed, and may or may not have had its effect. It can be made again."""


class Unfit(Unavailable):
    """PostgreSQL answers, but cannot be used as it is. A node that is started so is refused."""


class Outdated(Exception):
    """A newer brokerd has written what this one must read."""


class Halted(ClusterError):
    def __init__(self, why: str) -> None:
        super().__init__(f"The cluster is halted. {why}")


def foreign(directory: Path) -> ClusterError:
    return ClusterError(
        f"{directory} belongs to another cluster, or to this one before `cluster init --force`. "
        "Check --cluster and --cluster-name; or empty the directory, and it will catch up."
    )
