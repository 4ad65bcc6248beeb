"""What a scenario is: a daemon, a size, and cases that run on it in order."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from bench.fairness.bystander import Bystander
from bench.fairness.wire import COMMIT, Wire, op
from brokerd_protocol.framing import Frame

STALL = 0.25  # seconds of the daemon's CPU
STALL_OF_LARGEST = 1.0  # for a transaction near `max_transaction`, or a body near `max_body`
PEAK = 1000  # MB
GROWTH = 25


class Rig:
    """The daemon has the services `client` and `server`."""

    def __init__(self, url: str, size: int, bystander: Bystander, stack: ExitStack) -> None:
        self.url, self.size, self.bystander, self.stack = url, size, bystander, stack
        self.kept: dict[str, Any] = {}  # what one step leaves for a later one
        self.wires: list[Wire] = []
        self.wire = self.connect()
        self.wire.commit(op("create_service", name=name) for name in ("client", "server"))

    def connect(self) -> Wire:
        self.wires.append(wire := Wire(self.url))
        self.stack.callback(wire.socket.close)
        return wire


Step = Callable[[Rig], object]


@dataclass(frozen=True)
class Case:
    """Its name is a kind and a subject, as in `op:post`, and then perhaps a space and a variant."""

    name: str
    act: Step
    prepare: Step | None = None  # it is not measured
    only_reads: bool = False  # so later cases can run without it
    stall: float = STALL
    peak: float = PEAK
    growth: float = GROWTH


@dataclass(frozen=True)
class Scenario:
    name: str
    size: int  # the usual one
    unit: str
    cases: Sequence[Case]
    build: Step | None = None
    flags: Sequence[str] = ()


class Share(float):
    """What an act of fixed length returns: the part of its idle rate that the bystander kept."""


def repeated(make: Callable[[int], Frame | Iterable[Frame]], one_in: int = 1) -> Step:
    """One transaction with the operations that `make` gives for each number below the size."""

    def operations(count: int) -> Iterable[Frame]:
        for number in range(count):
            made = make(number)
            yield from [made] if isinstance(made, dict) else made

    return lambda rig: rig.wire.commit(operations(max(1, rig.size // one_in)))


def script(*batches: str) -> Step:
    """T-SQL in which `{size}` stands for the size."""
    return lambda rig: rig.wire.tsql(*(text.replace("{size}", str(rig.size)) for text in batches))


def asking(kind: str, /, **fields: object) -> Step:
    return lambda rig: rig.wire.ask(op(kind, **fields))


def sweeping(operation: Frame) -> Step:
    def act(rig: Rig) -> None:
        rig.wire.call(operation, COMMIT, op("await_sweep"))
        rig.wire.commit()

    return act


def in_turn(*steps: Step) -> Step:
    return lambda rig: [step(rig) for step in steps]


def handle(number: int, series: int = 1) -> bytes:
    return series.to_bytes(8) + number.to_bytes(8)


def post(to: str = "server", body: bytes = bytes(256), **more: object) -> Frame:
    return op("post", from_service="client", to_service=to, body=body, **more)
