"""mypy and pyright find users' mistakes, and only those."""

import re
import subprocess
import sys

import pytest

PROGRAM = """\
from dataclasses import dataclass
import sqlite3
import psycopg
from brokerd_client import AsyncTransaction, Message, Transaction, Worker, connect, outbox
from brokerd_client.worker import AsyncCallNext, CallNext

@dataclass
class Placed:
    order: int

@dataclass
class Paid:
    order: int

worker, broker = Worker("billing"), connect()

@worker.on(Placed)
def plain(tx: Transaction, message: Message[Placed]) -> None:
    print(message.value.order)
    print(message.value.total)  # wrong

@worker.on("name")
async def awaiting(tx: AsyncTransaction, message: Message) -> None: ...

@worker.middleware
def around(tx: Transaction, message: Message, call_next: CallNext) -> None: ...

@worker.middleware
async def outer(tx: AsyncTransaction, message: Message, call_next: AsyncCallNext) -> None: ...

def too_few(message: Message) -> None: ...
def swapped(message: Message, tx: Transaction) -> None: ...
async def blocking_in_async(tx: Transaction, message: Message) -> None: ...
def async_in_plain(tx: AsyncTransaction, message: Message) -> None: ...

worker.on("a")(too_few)  # wrong
worker.on("b")(swapped)  # wrong
worker.on("c")(blocking_in_async)  # wrong
worker.on("d")(async_in_plain)  # wrong
worker.on(Paid)(plain)  # wrong
worker.otherwise(too_few)  # wrong
worker.middleware(plain)  # wrong
Worker("billing", concurency=2)  # wrong
broker.create_queue("q", poison="park", retry_delay=5)
broker.create_queue("q", poison="parc")  # wrong
broker.alter_queue("q", retry_delay=None)
broker.alter_queue("q", retry_dealy=5)  # wrong
broker.alter_queue("q", poison="deadletter")  # wrong
broker.alter_service("s", idle=5)  # wrong
broker.create_message_type("t", validation="jsn")  # wrong
outbox(sqlite3.connect("")).post("a", "b", Placed(1))
outbox(sqlite3.connect("")).post("a", "b", dealy=1)  # wrong

async def send(db: psycopg.AsyncConnection[object]) -> None:
    await outbox(db).post("a", "b", {})
"""


@pytest.mark.parametrize(
    "checker",
    [["mypy", "--strict"], ["pyright", "--pythonpath", sys.executable]],
    ids=["mypy", "pyright"],
)
def test_exactly_the_wrong_lines_are_found(checker, tmp_path):
    (tmp_path / "app.py").write_text(PROGRAM)
    done = subprocess.run(
        [sys.executable, "-m", *checker, "app.py"], cwd=tmp_path, capture_output=True, text=True
    )
    found = set(map(int, re.findall(r"app\.py:(\d+):.*error", done.stdout)))
    wrong = {n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert found == wrong, done.stdout + done.stderr
