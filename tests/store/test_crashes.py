"""kill -9 under load."""

import random
import time
from collections import defaultdict
from threading import Event

import bank
from brokerd_client import ConnectionLost, connect
from support.facade import connect_through_async
from support.helpers import drain, eventually, in_thread

PAIRS, KILLS = 8, 20


def test_twenty_kills_lose_repeat_and_reorder_nothing(child):
    """CommitUnknown would fail the test: no client may be left unsure."""
    stop_sending, stop_receiving = Event(), Event()
    committed = []  # by the consumers' own word: (producer, its count in the state, numbers)
    chance = random.Random(2)

    def produce(broker, me):
        with broker.transaction() as tx:
            dialog = tx.begin_dialog("shop", "billing")
        sent = 0
        while not stop_sending.is_set():
            count = chance.randint(1, 5)
            try:
                with broker.transaction() as tx:
                    for number in range(sent, sent + count):
                        tx.send(dialog, [me, number])
                    if me % 4 < 2:
                        tx.flush()
                sent += count
            except ConnectionLost:
                pass
        return sent

    def consume(broker):
        while not stop_receiving.is_set():
            try:
                with broker.transaction() as tx:
                    batch = tx.receive("billing", top=7, timeout=0.1)
                    if not batch:
                        continue
                    seen = tx.get_state(batch[0].group) or 0
                    tx.set_state(batch[0].group, seen + len(batch))
                    for message in batch:
                        tx.reply(message, message.json)
                committed.append((batch[0].json[0], seen, [m.json[1] for m in batch]))
            except ConnectionLost:
                pass

    def received():
        return sum(len(numbers) for _, _, numbers in committed)

    with connect(child.url) as blocking, connect_through_async(child.url) as awaiting:
        blocking.create_service("shop")
        blocking.create_service("billing")
        brokers = [blocking, awaiting] * (PAIRS // 2)
        producers = [in_thread(produce, broker, me) for me, broker in enumerate(brokers)]
        consumers = [in_thread(consume, broker) for broker in brokers]
        try:
            for _ in range(KILLS):
                eventually(lambda before=received(): received() > before)  # noqa: B008
                time.sleep(chance.uniform(0, 0.3))
                child.kill()
                child.start()
            stop_sending.set()
            sent = [producer.result() for producer in producers]
            eventually(lambda: not blocking.peek("billing", top=1))
        finally:
            stop_sending.set()
            stop_receiving.set()
        for consumer in consumers:
            consumer.result()
        replies = drain(blocking, "shop")

    handled, answered = defaultdict(list), defaultdict(list)
    for producer, seen, numbers in sorted(committed):
        assert seen == numbers[0]
        handled[producer] += numbers
    for reply in replies:
        answered[reply.json[0]].append(reply.json[1])
    assert handled == answered == {me: list(range(count)) for me, count in enumerate(sent)}


def test_a_bank_keeps_its_total(tmp_path):
    transfers, faults = bank.run(tmp_path, seconds=8, seed=1)
    assert transfers and faults
