"""Seeded random work by overlapping transactions, with restarts and caches of every size.

Whatever happens, each committed message ends up received once or a dead letter once, each
dialog is read in order, and nothing is left when every dialog has ended.
"""

import os
import random
from collections import Counter, defaultdict
from contextlib import suppress

import pytest

import brokerd_client as client
from brokerd_protocol.system import SYSTEM_TYPES
from support.audit import count_rows
from support.helpers import do, drain

SERVICES = ["a", "b", "c"]
REFUSALS = (
    client.AlreadyEnded,
    client.CannotMove,
    client.CannotSend,
    client.CannotSetTimer,
    client.NothingToAlter,
    client.QueueDisabled,
    client.RetainingQueueDisabled,
    client.TimerPastLifetime,
    client.UnknownDialog,
    client.UnknownObject,
    client.UnknownService,
)


class Work:
    def __init__(self, seed, daemon, broker):
        self.chance, self.daemon, self.broker = random.Random(seed), daemon, broker
        self.dialogs, self.sent, self.received = [], [], []
        self.count = 0

    def transaction(self):
        sent, received = [], []
        with suppress(*REFUSALS, KeyError):
            with self.broker.transaction() as tx:
                self.steps(tx, sent, received)
            self.sent += sent
            self.received += received
        if self.chance.random() < 0.5:
            rows = self.broker.view("conversation_endpoints", is_one_way=False)
            self.dialogs = [row["conversation_handle"] for row in rows if row["state"] != "CD"]

    def steps(self, tx, sent, received):
        chance = self.chance
        for _ in range(chance.randint(1, 5)):
            verb = chance.choice([*"BBSSSSPPRRRREMTV!", "savepoint"])
            if verb == "savepoint":
                inner = [], []
                tx.flush()  # so that an error inside is the savepoint's own
                with suppress(*REFUSALS, KeyError):
                    with tx.savepoint():
                        self.steps(tx, *inner)
                    sent += inner[0]
                    received += inner[1]
            else:
                self.step(tx, verb, sent, received)
        if chance.random() < 0.15:
            tx.flush()
            raise KeyError

    def step(self, tx, verb, sent, received):
        pick, (source, target) = self.chance.choice, self.chance.choices(SERVICES, k=2)
        dialog = pick(self.dialogs[-12:]) if self.dialogs else None
        opening = {
            "group": pick([None, None, "g", "h"]),
            "target_group": pick([None, None, "g", "h"]),
            "lifetime": pick([None, None, None, 500]),
        }
        options = {"delay": pick([None] * 5 + [100]), "type": pick(["DEFAULT"] * 9 + ["checked"])}
        if verb == "B" or dialog is None:
            self.dialogs.append(tx.begin_dialog(source, target, **opening))
        elif verb == "S":
            for _ in range(pick([1, 1, 4])):
                tx.send(dialog, self.body(sent), **options)
        elif verb == "P":
            tx.post(source, target, self.body(sent), **opening, **options)
        elif verb == "R":
            received += tx.receive(source, top=pick([1, 2, 100]), groups=pick([1, 3]))
        elif verb == "E":
            tx.end(dialog, **pick([{}, {"error": 1, "description": "no"}]))
        elif verb == "M":
            tx.move(dialog, pick("gh"))
        elif verb == "T":
            tx.set_timer(dialog, pick([None, 0, 100]))
        elif verb == "V":
            tx.set_state(pick("gh"), pick([None, 1]), service=source)
        else:
            tx.flush()
            self.meanwhile()

    def meanwhile(self):
        """Something that takes no lock, while a transaction may be open."""
        pick, broker, name = self.chance.choice, self.broker, self.chance.choice(SERVICES)
        event = pick(["time"] * 4 + ["queue"] * 4 + ["service"] * 2 + ["priority", "fail"])
        if event == "time":
            self.daemon.advance(pick([1, 60, 301]))
        elif event == "queue":
            broker.alter_queue(
                name,
                enabled=pick([True, True, True, False]),
                max_messages=pick([None, None, 2]),
                retention=pick([False, True]),
                poison=pick(["backoff", "dead_letter", "off"]),
                max_attempts=1,
            )
        elif event == "service":
            broker.alter_service(name, idle_limit=pick([None, 400]), queue=pick(SERVICES))
        elif event == "priority":
            broker.alter_priority("p", level=pick([1, 9]), local_service=None, remote_service=name)
        elif pick([True, False, False]):
            broker.alter_database("master", error_conversations=True)

    def body(self, sent):
        self.count += 1
        sent.append(self.chance.choice(["{}"] * 5 + ["not JSON {}"]).format(self.count))
        return sent[-1]

    def wind_up(self):
        broker = self.broker
        for name in SERVICES:
            broker.create_service(name)
            broker.alter_queue(name, enabled=True, max_messages=None)
            for group in "gh":
                do(broker, "set_state", group, None, service=name)
        for _ in range(20):
            self.daemon.advance(301)
            for name in SERVICES:
                self.received += drain(broker, name)
            rows = broker.view("conversation_endpoints")
            if not rows:
                return
            for row in rows[::2]:
                with suppress(*REFUSALS):
                    do(broker, "end", row["conversation_handle"])
        pytest.fail(f"left over: {rows}")


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 6))))
def test_nothing_is_lost_repeated_reordered_or_leaked(start_daemon, seed):
    cache = [{"cache_dialogs": 0, "cache_bytes": 0}, {"cache_dialogs": 5, "cache_bytes": 2000}, {}]
    daemon = start_daemon(**cache[seed % 3])
    with client.connect(daemon.url, reconnect_timeout=5) as broker:
        for name in SERVICES:
            broker.create_service(name)
        broker.create_message_type("checked", validation="json")
        broker.create_priority("p", 5)
        work = Work(seed, daemon, broker)
        for _ in range(200):
            work.transaction()
            luck = work.chance.random()
            if luck < 0.02:
                daemon.restart()
            elif luck < 0.03:
                broker.drop_service(name := work.chance.choice(SERVICES))
                broker.create_service(name)
        work.wind_up()
        ours = [m for m in work.received if not (m.is_end or m.is_error or m.is_timer)]
        letters = broker.view("dead_letters")
        buried = [
            d["message_body"].decode()
            for d in letters
            if d["message_type_name"] not in SYSTEM_TYPES
        ]
    assert Counter([m.text for m in ours] + buried) == Counter(work.sent)
    by_dialog = defaultdict(list)
    for message in ours:
        by_dialog[message.dialog].append(message.sequence)
    assert all(numbers == list(range(len(numbers))) for numbers in by_dialog.values())
    daemon.stop()
    assert [count_rows(daemon.settings.data, t) for t in ("endpoints", "groups", "runs")] == [0] * 3
