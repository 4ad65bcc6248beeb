"""Ten times the size costs about ten times the work. Work is counted, and never timed."""

import asyncio
import random
import sqlite3
import sys
from contextlib import closing, suppress

import pytest

from brokerd.build import IS_COMPILED
from brokerd.engine.core import Engine
from brokerd.engine.state.spelling import Spellings, nearest
from brokerd.engine.state.window import Window
from brokerd.store.reader import RowReader
from brokerd_client import UnknownObject, connect, connect_async


class Undo(Exception):
    pass


def on_loop(daemon, action):
    async def run():
        return action()

    return asyncio.run_coroutine_threadsafe(run(), daemon.runtime.loop).result()


def lines_run(daemon, work):
    """How many lines of the engine and of the reports the daemon's loop runs during `work`."""
    if IS_COMPILED:
        pytest.skip("compiled code has no lines to count")
    count = 0

    def line(frame, event, argument):
        nonlocal count
        count += 1
        return line

    def call(frame, event, argument):
        module = frame.f_globals.get("__name__", "")
        return line if module.startswith(("brokerd.engine", "brokerd.admin", "difflib")) else None

    before = on_loop(daemon, sys.gettrace)
    on_loop(daemon, lambda: sys.settrace(call))
    try:
        work()
    finally:
        on_loop(daemon, lambda: sys.settrace(before))
    return count


def define(daemon, make, count):
    async def run():
        async with await connect_async(daemon.url) as broker:
            await asyncio.gather(*(make(broker, number) for number in range(count)))

    asyncio.run(run())


@pytest.fixture
def growth(start_daemon):
    """The work at ten times the size, over the work at the size. `arrange` returns the work."""

    def measure(arrange, size):
        counts = []
        for count in (size, 10 * size):
            daemon = start_daemon(f"data{count}")
            with connect(daemon.url) as broker:
                broker.create_service("shop")
                broker.create_service("billing")
                counts.append(lines_run(daemon, arrange(daemon, broker, count)))
        return counts[1] / counts[0]

    return measure


def exchange(broker, to="billing"):
    for _ in range(20):
        with broker.transaction() as tx:
            tx.post("shop", to, "x")
        with broker.transaction() as tx:
            assert len(tx.receive("billing")) == 1


def priorities(daemon, broker, count):
    define(daemon, lambda b, n: b.create_priority(f"p{n}", 7, remote_service=f"s{n}"), count)
    return lambda: exchange(broker)


def services_on_one_queue(daemon, broker, count):
    broker.alter_queue("billing", max_messages=10**6)
    define(daemon, lambda b, n: b.create_service(f"s{n}", queue="billing"), count)
    with broker.transaction() as tx:
        for number in range(count):
            tx.post("shop", f"s{number}", "x")
    return lambda: exchange(broker, "s0")


def unknown_names(daemon, broker, count):
    define(daemon, lambda b, n: b.create_queue(f"tenant-{n:04}-orders"), count)

    def work():
        for _ in range(20):
            with pytest.raises(UnknownObject, match="Did you mean 'tenant-0017-orders'"):
                broker.peek("tenant-0017-ordres")

    return work


def routes(daemon, broker, count):
    define(daemon, lambda b, n: b.create_route(f"r{n}", "local", service=f"s{n}"), count)
    return lambda: [broker.create_route(f"new{n}", "local", service=f"t{n}") for n in range(20)]


@pytest.mark.parametrize("arrange", [priorities, services_on_one_queue, unknown_names, routes])
def test_an_operation_costs_the_same_beside_many_definitions(growth, arrange):
    assert growth(arrange, 40) < 1.5


def test_a_status_explains_only_the_names_that_it_shows(growth):
    def arrange(daemon, broker, count):
        define(daemon, lambda b, n: b.create_service(f"tenant-{n:04}", queue="billing"), count)
        with broker.transaction() as tx:
            for number in range(count):
                tx.post("shop", f"tenant-{number:04}x", "x")
        return broker.status

    assert growth(arrange, 50) < 2


def savepoints(tx, count):
    for _ in range(count):
        tx.post("shop", "shop", "kept")
        with suppress(Undo), tx.savepoint():
            tx.post("shop", "shop", "undone")
            tx.receive("billing", top=1)
            raise Undo


def moves(tx, count):
    for _ in range(count):
        tx.move(tx.receive("billing", top=1)[0].dialog, "one")


def held_groups(tx, count):
    for _ in range(count):
        assert len(tx.receive("billing", top=1)) == 1


@pytest.mark.parametrize(
    ("work", "group"), [(savepoints, None), (moves, None), (held_groups, None), (held_groups, "g")]
)
def test_a_transaction_costs_in_proportion_to_its_length(growth, work, group):
    def arrange(daemon, broker, count):
        with broker.transaction() as tx:
            dialogs = [tx.begin_dialog("shop", "billing", target_group=group) for _ in range(count)]
            for dialog in dialogs * 2:
                tx.send(dialog, "x")

        def run():
            with broker.transaction() as tx:
                work(tx, count)

        return run

    assert growth(arrange, 20) < 13


def test_a_page_of_ready_groups_is_found_without_a_scan(daemon):
    with connect(daemon.url) as broker:
        broker.create_service("shop")
        with broker.transaction() as tx:
            for number in range(1000):
                tx.post("shop", "shop", "x", target_group="last" if number >= 500 else None)
        broker.status()  # which folds
    service = daemon.runtime.engine.catalog.databases["master"].services["shop"]

    with closing(sqlite3.connect(daemon.runtime.store.path)) as db:
        rows, instructions = RowReader(db), []
        last = rows.ready_groups(service.id, 1, 1000)[-1][1]
        db.set_progress_handler(lambda: instructions.append(1), 1)
        assert len(rows.ready_groups(service.id, last.rank, 2)) == 1
    assert len(instructions) < 300


def test_a_publish_and_a_receive_that_take_several_steps_are_whole(daemon, monkeypatch):
    monkeypatch.setattr("brokerd.engine.rules.dialogs.dialogs._POSTS_AT_ONCE", 3)
    monkeypatch.setattr("brokerd.engine.rules.dialogs.receiving._GROUPS_AT_ONCE", 3)
    names = [f"s{number}" for number in range(9)]
    with connect(daemon.url) as broker:
        broker.create_service("shop")
        broker.create_topic("news")
        for name in names:
            broker.create_service(name, queue="shop")
            broker.subscribe("news", name)
        with broker.transaction() as tx:
            tx.publish("shop", "news", "first")
            tx.publish("shop", "news", "second")
        with broker.transaction() as tx:
            found = tx.receive("shop", groups=10) + tx.receive("shop", groups=100, timeout=5)
    expected = [(text, name) for text in ("first", "second") for name in names]
    assert [(message.text, message.to_service) for message in found] == expected


@pytest.mark.parametrize("seed", range(4))
def test_receives_follow_moves_savepoints_and_arrivals(daemon, seed):
    """Whatever the transaction has done, its next message is the oldest that it has not read."""
    chance = random.Random(seed)
    with connect(daemon.url) as broker:
        broker.create_service("shop")
        for name in "abc":
            broker.create_service(name, queue="shop")
        with broker.transaction() as tx:
            senders = [
                tx.begin_dialog("shop", chance.choice("abc"), target_group=chance.choice("xy"))
                for _ in range(12)
            ]
        sent, seen = [], []

        def arrive():
            sent.append(str(len(sent)))
            with broker.transaction() as other:
                other.send(chance.choice(senders), sent[-1])

        def act(tx, read, depth):
            for _ in range(40 if depth == 0 else 5):
                draw = chance.random()
                if draw < 0.35:
                    arrive()
                elif draw < 0.7:
                    found = tx.receive("shop", top=1)
                    assert [m.text for m in found] == sent[len(read) : len(read) + 1]
                    read += found
                    seen.extend(found)
                elif draw < 0.85 and seen:
                    tx.move(chance.choice(seen).dialog, chance.choice("xyz"))
                elif depth < 2:
                    with suppress(Undo), tx.savepoint():
                        act(tx, list(read), depth + 1)
                        raise Undo

        for _ in range(20):
            arrive()
        with broker.transaction() as tx:
            act(tx, [], 0)


def test_ending_many_dialogs_clears_their_backlogs_over_several_batches(daemon, monkeypatch):
    monkeypatch.setattr("brokerd.engine.rules.dialogs.endpoints._CLEARED_AT_ONCE", 30)
    with connect(daemon.url) as broker:
        broker.create_service("shop")
        with broker.transaction() as tx:
            for _ in range(20):
                dialog = tx.begin_dialog("shop", "shop")
                for _ in range(20):
                    tx.send(dialog, "x")
        letters, seal = [], Engine.seal

        def counted(engine):
            letters.append(len(engine.changes.open.records.get("dead_letters", ())))
            return seal(engine)

        monkeypatch.setattr(Engine, "seal", counted)
        targets = broker.view("conversation_endpoints", is_initiator=False)
        with broker.transaction() as tx:
            for row in targets:
                tx.end(row["conversation_handle"])
        daemon.advance(0)
        assert len(broker.view("dead_letters")) == 400
    assert max(letters) <= 50


def test_a_slip_at_either_end_finds_its_name_among_many():
    spellings = Spellings()
    for number in range(2000):
        spellings.add(f"Tenant-{number:04}-orders")
    for slip in (
        "enant-1234-orders",
        "tenant-1234-order",
        "tenant1234-orders",
        "TENANT-1234-ORDERS",
    ):
        assert nearest(slip, spellings.candidates(slip)) == "Tenant-1234-orders"
    assert nearest("billing", spellings.candidates("billing")) is None


def test_a_long_window_stays_sorted(monkeypatch):
    monkeypatch.setattr("brokerd.engine.state.window._LONG", 4)
    chance, window, keys = random.Random(1), Window(None), set()
    for step in range(5000):
        if keys and chance.random() < (0.7 if step // 100 % 2 else 0.3):
            key = min(keys) if chance.random() < 0.7 else chance.choice(sorted(keys))
            keys.remove(key)
            window.remove(key)
        elif (key := chance.randrange(1, 200)) not in keys:
            keys.add(key)
            window.add(key, key)
        assert window.items == sorted(keys)
        probe = chance.randrange(200)
        assert window.seek(probe, None) == min((one for one in keys if one >= probe), default=None)
        assert window.has(probe) == (probe in keys)
