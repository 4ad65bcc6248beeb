"""The workloads of `brokerd bench`. They use the public client and check all that they receive."""

SPEED_WORKLOADS = ("stream", "single", "request", "dialogs")
TSQL_WORKLOADS = ("procedure", "procedure-batch")
LINK_WORKLOADS = ("link", "link-delayed")
SCALE_WORKLOADS = (
    "many-posts",
    "many-dialogs",
    "deep-dialogs",
    "idle-readers",
    "drop-service",
    "repair",
    "link-backlog",
    "link-dialogs",
)
RATIO_WORKLOADS = (
    "single-spread",
    "single-posts",
    "single-blocking",
    "more-connections",
    "more-queues",
    "more-backlog",
    "slow-sync",
    "large-bodies",
    "two-daemons",
    "worker",
    "soak",
)
WORKLOADS: tuple[str, ...] = (*SPEED_WORKLOADS, *LINK_WORKLOADS, *SCALE_WORKLOADS, *RATIO_WORKLOADS)
WORKLOADS += (
    "outbox",
    "shared-commit",
    *TSQL_WORKLOADS,
)  # the first two need PostgreSQL and psycopg
GROUPS = {"scale": SCALE_WORKLOADS, "ratios": RATIO_WORKLOADS, "tsql": TSQL_WORKLOADS}

BODY_SIZE = 256


class CheckFailed(Exception):
    """A message was lost, repeated or out of order."""
