"""Transactions that grow: in posts, in dialogs, in messages on one dialog, and in bytes."""

from functools import partial

from bench.fairness.model import (
    STALL_OF_LARGEST,
    Case,
    Rig,
    Scenario,
    asking,
    handle,
    in_turn,
    post,
    repeated,
    sweeping,
)
from bench.fairness.wire import Refused, op
from brokerd_protocol.framing import Frame

_TABLE = handle(0)
_FIRST_WAIT = 30  # seconds
_SAVE, _KEEP, _UNDO = op("savepoint"), op("release_savepoint"), op("rollback_savepoint")


def begin(number: int, series: int = 1, to: str = "server", **more: object) -> Frame:
    dialog = handle(number, series)
    return op("begin_dialog", handle=dialog, from_service="client", to_service=to, **more)


def send(number: int, series: int = 1, body: bytes = bytes(256)) -> Frame:
    return op("send", dialogs=[handle(number, series)], bodies=[body])


def take_all(rig: Rig, queue: str = "server") -> list[Frame]:
    """Receive until nothing comes, and leave the transaction open."""
    runs: list[Frame] = []
    receive = op("receive", queue=queue, top=10**6, groups=10**6)
    while more := rig.wire.call(receive | {"timeout": 0 if runs else _FIRST_WAIT}):
        runs += more
    if not runs:
        raise Refused(f"No message came to {queue!r}.")
    return runs


def drain(rig: Rig) -> None:
    take_all(rig)
    rig.wire.commit()


def _roll_back(rig: Rig) -> None:
    rig.wire.run(post() for _ in range(rig.size))
    rig.wire.call(op("rollback"))


def _prepare(rig: Rig) -> None:
    rig.wire.run(post() for _ in range(rig.size))
    rig.wire.call(op("prepare", marker=handle(1), table=_TABLE))


def _bury(rig: Rig) -> None:
    rig.wire.commit([op("bury", id=run["id"], reason="unwanted") for run in take_all(rig)])


def _post_one(rig: Rig) -> None:
    rig.wire.commit([post(body=bytes(rig.size))])


def _send_unread(rig: Rig) -> None:
    rig.wire.commit([begin(0)])
    for _ in range(4):
        rig.wire.commit([send(0, body=bytes(rig.size))])


def _post_nested(rig: Rig) -> None:
    headers: dict[str, list[object]] = {str(key): [[]] * 1000 for key in range(60)}
    for _ in range(rig.size):  # a frame has room for only a few
        rig.wire.call(post(headers=headers))
    rig.wire.commit()


def _post_json(rig: Rig) -> None:
    rig.wire.commit([op("create_message_type", name="json", validation="json")])
    rig.wire.commit([post(body=b"[%s1]" % (b'"abcdefg",' * (rig.size // 10)), type="json")])


_POSTS = [
    Case("op:commit of posts", repeated(lambda n: post()), stall=STALL_OF_LARGEST),
    Case("op:receive of posts", drain, stall=STALL_OF_LARGEST),
    Case("op:rollback of posts", _roll_back, stall=STALL_OF_LARGEST),
]

_DIALOGS = [
    Case("op:begin_dialog", repeated(begin)),
    Case("op:send on many dialogs", repeated(send)),
    Case("op:next_group", repeated(lambda n: op("next_group", queue="server"))),
    Case("op:receive one by one", repeated(lambda n: op("receive", queue="server", top=1))),
    Case("op:set_timer", repeated(lambda n: op("set_timer", dialog=handle(n), seconds=3600))),
    Case("op:move to one group", repeated(lambda n: op("move", dialog=handle(n), group="all"))),
    Case("op:move apart", repeated(lambda n: op("move", dialog=handle(n), group=f"g{n}"))),
    Case(
        "op:set_state",
        repeated(lambda n: op("set_state", group=f"g{n}", service="client", value=b"\x01")),
    ),
    Case("op:get_state", repeated(lambda n: op("get_state", group=f"g{n}", service="client"))),
    Case("op:end", repeated(lambda n: op("end", dialog=handle(n)))),
    Case("op:claim_key", repeated(lambda n: op("claim_key", key=f"k{n}")), prepare=drain),
    Case("op:prepare", _prepare),
    Case("op:settle", asking("settle", marker=handle(1), table=_TABLE, commit=True, own=True)),
    Case("op:bury", _bury),
    Case("op:post to one group", repeated(lambda n: post(target_group="one"))),
    Case("op:receive from one group", drain),
    Case("op:post with a label", repeated(lambda n: post(label=f"l{n}", delay=3600))),
    Case("op:withdraw", repeated(lambda n: op("withdraw", from_service="client", label=f"l{n}"))),
]

_SAVEPOINTS = [
    Case("op:savepoint around each post", repeated(lambda n: [_SAVE, post(), _KEEP])),
    Case("op:rollback_savepoint", repeated(lambda n: [post(), _SAVE, post(), _UNDO])),
    Case(
        "op:release_savepoint after a receive",
        repeated(lambda n: [_SAVE, op("receive", queue="server", top=1), _KEEP]),
    ),
    Case(
        "op:rollback_savepoint of a receive",
        repeated(lambda n: [_SAVE, (take := op("receive", queue="server", top=1)), _UNDO, take]),
    ),
    Case(
        "op:move between receives",
        repeated(
            lambda n: [op("move", dialog=handle(n), group="all"), op("receive", queue="client")]
        ),
        prepare=repeated(begin),
    ),
]

_MESSAGES = [
    Case(
        "op:send on one dialog",
        repeated(lambda n: send(0)),
        prepare=lambda rig: rig.wire.commit([begin(0)]),
    ),
    Case("op:peek at one dialog", asking("peek", queue="server", top=10**6), only_reads=True),
    Case("op:receive from one dialog", drain),
]

# glibc maps a block of over 32 MiB anew each time, and its page faults cost more than the copy.
_large = partial(Case, stall=STALL_OF_LARGEST, growth=50)
_BODIES = [
    _large("op:post of a large body", _post_one),
    _large("op:peek at a large body", asking("peek", queue="server"), only_reads=True),
    _large("op:receive of a large body", drain),
    _large("op:post of a body to validate", in_turn(_post_json, drain), peak=1500),
    _large(
        "op:commit of large bodies",
        lambda rig: rig.wire.commit(post(body=bytes(rig.size)) for _ in range(4)),
    ),
    _large("op:receive of large bodies", drain),
    _large(
        "op:drop_service with large bodies",
        sweeping(op("drop_service", name="server")),
        prepare=_send_unread,
    ),
]

_HEADERS = [
    Case("op:post with nested headers", _post_nested, stall=STALL_OF_LARGEST),
    Case("op:peek at nested headers", asking("peek", queue="server"), only_reads=True),
    Case("op:receive of nested headers", drain, stall=STALL_OF_LARGEST),
]

SCENARIOS = [
    Scenario("posts", 10_000, "posts", _POSTS),
    Scenario("dialogs", 2000, "dialogs", _DIALOGS),
    Scenario("savepoints", 500, "steps", _SAVEPOINTS),
    Scenario("messages", 10_000, "messages", _MESSAGES),
    Scenario("bodies", 6_000_000, "bytes", _BODIES),
    Scenario("headers", 4, "posts", _HEADERS),
]
