"""What clients and operators do. Each seed leaves some features out, so others get room."""

import asyncio
import json
import math
from contextlib import suppress

import brokerd_client as client
from brokerd_client._transport.awaiting import drive
from brokerd_protocol.system import SYSTEM_TYPES
from simulation import bursts
from simulation.history import Broken, Sent, number_of

FEATURES = (
    "lifetimes delays timers moves savepoints validation large queues priorities idle drops "
    "destruction retries routes relinking rotation databases topics keys sharing streams "
    "tsql poison slices schedules blame redirects"
).split()
SHARED_TABLE = bytes(16)
ASTRAY = "astray"  # a service that no daemon has
POISON = "poison"  # in a body, it makes the delivery raise
SCHEMA = """
<xs:schema xmlns:xs="http://www.w3.org/2001/XMLSchema">
  <xs:element name="note" type="xs:string"/>
</xs:schema>"""
_NEVER = (client.CommitUnknown, client.InternalError, client.ProtocolError)


class Abandoned(Exception):
    """The program changed its mind."""


def tolerate(error):
    is_the_disks = isinstance(error, client.InternalError) and "disk I/O error" in str(error)
    if isinstance(error, _NEVER) and not is_the_disks:
        raise Broken(f"a client got {error!r}") from error


async def insist(call, /, *arguments, **options):
    while True:
        try:
            return await call(*arguments, **options)
        except client.ConnectionLost:
            continue


async def settle_orphans(world, broker, abandoned=None):
    await asyncio.sleep(world.loop.chance.choice([0, 0.5, 2]) if abandoned else 0)
    with suppress(client.ConnectionLost):
        asking = {"op": "in_doubt", "table": SHARED_TABLE, "abandon": abandoned}
        for marker in (await drive(broker._client.ask(asking)))["orphans"]:
            commit = world.markers.setdefault(marker, False)
            await drive(
                broker._client.ask(
                    {"op": "settle", "marker": marker, "table": SHARED_TABLE, "commit": commit}
                )
            )


class Program:
    """Runs random transactions on one machine."""

    def __init__(self, world, machine, broker):
        self.world, self.machine, self.broker = world, machine, broker
        self.chance, self.uses = world.loop.chance, world.features.__contains__
        self.services = world.services[machine]
        self.dialogs = world.dialogs[machine]  # handles, and their streams

    async def run(self, count):
        for _ in range(count):
            await self.transaction()
            await asyncio.sleep(self.chance.choice([0, 0, 0.002, 0.02, 0.2]))

    async def transaction(self):
        history, chance = self.world.history, self.chance
        key = str(chance.randrange(8)) if self.uses("keys") and chance.random() < 0.1 else None
        attempts = [history.begin()]
        attempts[0].key = key and (self.machine.number, key)
        try:
            async with self.broker.transaction(key=key) as tx:
                await self.steps(tx, attempts[0])
                attempts[0].committing = history.tick()
                if self.uses("sharing") and chance.random() < 0.4:
                    await self.share(tx, attempts[0])
                elif chance.random() < 0.2:
                    queue = chance.choice(self.services)
                    found = await tx.commit_and_receive(queue, timeout=chance.choice([0, 0.3]))
                    attempts[0].committed, attempts[0].ended = True, history.tick()
                    attempts.append(history.begin())
                    await self.handle(tx, attempts[1], found)
            attempts[-1].committed = True
        except Abandoned:
            pass
        except client.BrokerError as error:
            tolerate(error)
            attempts[-1].committed = error.committed
        attempts[-1].ended = attempts[-1].ended or history.tick()
        self.world.trace(self.machine.number, [attempt.committed for attempt in attempts])

    async def share(self, tx, attempt):
        """The daemon's half of a shared commit. The world's `markers` stand for the database."""
        marker, pick = self.chance.randbytes(16), self.chance.choice
        await drive(
            tx._core.commit(None, {"op": "prepare", "marker": marker, "table": SHARED_TABLE})
        )
        attempt.prepared = self.world.history.tick()
        await asyncio.sleep(pick([0, 0, 0.3, 2]))
        outcome = self.world.markers.setdefault(marker, pick([True, True, False]))
        attempt.ended = math.inf  # its messages take their place when it is settled
        if pick([True, True, False]):  # or else the client dies here
            settle = {"op": "settle", "marker": marker, "table": SHARED_TABLE, "commit": outcome}
            with suppress(client.ConnectionLost):
                if await drive(self.broker._client.ask(settle | {"own": True})) != outcome:
                    raise Broken("the daemon did not follow the SQL commit")
                attempt.ended = 0
        else:
            self.world.spawn(settle_orphans(self.world, self.broker, marker))
        if not outcome:
            raise Abandoned

    def verbs(self):
        verbs = [self.begin] * 2 + [self.send] * 4 + [self.post] * 2 + [self.receive] * 5
        verbs += [self.end, self.swap, self.swap, self.pause]
        optional = {"timers": self.timer, "moves": self.move, "savepoints": self.savepoint}
        verbs += [verb for name, verb in optional.items() if self.uses(name)]
        verbs += [self.post_in_order] * 6 * self.uses("streams")
        verbs += ([self.burst] * 4 + [self.trickle]) * self.uses("slices")
        return verbs + [self.publish] * self.uses("topics")

    async def steps(self, tx, attempt):
        for _ in range(self.chance.randint(1, 4)):
            await self.chance.choice(self.verbs())(tx, attempt)
        if self.chance.random() < 0.12:
            await tx.flush()
            if self.uses("blame") and attempt.received:  # as a worker's rollback does
                asked = self.chance.choice([{}, {"retry_after": 0.5}, {"reject": True}])
                tx._core.blame = {"id": self.chance.choice(attempt.received)[2].id} | asked
            raise Abandoned

    async def savepoint(self, tx, attempt):
        await tx.flush()  # so that an error inside is the savepoint's own
        lists = attempt.sent, attempt.received, attempt.swaps, attempt.rows
        marks = list(map(len, lists))
        try:
            async with tx.savepoint():
                await self.steps(tx, attempt)
        except (Abandoned, client.BrokerError) as error:
            tolerate(error)
            for kept, mark in zip(lists, marks, strict=True):
                del kept[mark:]

    async def pause(self, tx, attempt):
        await tx.flush()
        await asyncio.sleep(self.chance.choice([0.01, 0.1, 1]))

    async def begin(self, tx, attempt):
        source, target, options, stream = self.opening()
        dialog = await tx.begin_dialog(source, target, **options)
        self.dialogs.append([dialog, stream])
        await self.send(tx, attempt, self.dialogs[-1])

    async def send(self, tx, attempt, known=None):
        if known := known or self.some_dialog():
            options = self.envelope()
            if options["delay"]:
                known[1] = None  # it holds back what follows on the dialog
            for _ in range(self.chance.choice([1, 1, 4])):
                body = self.body(attempt, options, known[1], dialog=known[0])
                await tx.send(known[0], body, **options)

    async def post(self, tx, attempt, opening=None):
        source, target, options, stream = opening or self.opening()
        options |= self.envelope()
        body = self.body(attempt, options, stream)
        attempt.sent[-1].poster = source if source != target else None
        await tx.post(source, target, body, **options)

    async def post_in_order(self, tx, attempt):
        """All of a machine's programs write to one target group, so that their commits overlap."""
        source, target = self.services[0], self.world.stream_target
        await self.post(tx, attempt, (source, target, {"target_group": "g"}, (source, target, "g")))

    async def burst(self, tx, attempt):
        await bursts.post(self.world, self.machine, tx, attempt, self.chance.choice([1, 3, 8]))

    async def trickle(self, tx, attempt):
        """Separate sends on one dialog: a commit that is large until the daemon joins them."""
        if known := self.some_dialog():
            for _ in range(self.chance.choice([5, 9, 17])):
                options = {"delay": None, "type": "DEFAULT"}
                await tx.send(known[0], self.body(attempt, options, known[1], dialog=known[0]))
                await tx.flush()

    async def publish(self, tx, attempt):
        options, copies = self.envelope(), self.world.subscribers[self.machine]
        await tx.publish("fixed", "news", self.body(attempt, options, None, copies), **options)

    async def receive(self, tx, attempt):
        pick, queue = self.chance.choice, self.chance.choice(self.services)
        options = pick([{}, {"groups": 3}, {"group": pick("gh")}])
        if self.chance.random() < 0.1 and (group := await tx.next_group(queue)):
            options = {"group": group}
        found = await tx.receive(queue, top=pick([1, 2, 100]), timeout=pick([0, 0.05]), **options)
        await self.handle(tx, attempt, found)

    async def handle(self, tx, attempt, messages):
        history = self.world.history
        attempt.received += [(history.tick(), self.machine.number, m) for m in messages]
        history.note_seen(messages)
        for message in messages:
            is_post = self.is_post(message)
            if not (is_post or message.sequence):
                self.dialogs.append([message.dialog, None])
            if self.chance.random() < 0.2 and not is_post:
                options = self.envelope() | {"delay": None}
                body = self.body(attempt, options, None, dialog=message.dialog)
                await tx.reply(message, body, **options)
        if messages and self.chance.random() < 0.1:
            if self.is_post(messages[-1]):  # rejected, it is a dead letter instead
                attempt.received.pop()
            await tx.end(messages[-1].dialog, error=2, description="rejected")

    async def end(self, tx, attempt):
        if known := self.some_dialog():
            endings = [{}, {}, {"error": 1, "description": "no"}]
            if self.uses("destruction"):
                self.world.history.may_vanish = True
                endings.append({"cleanup": True})
            await tx.end(known[0], **self.chance.choice(endings))

    async def timer(self, tx, attempt):
        if known := self.some_dialog():
            await tx.set_timer(known[0], self.chance.choice([None, 0, 0.5, 100]))

    async def move(self, tx, attempt):
        if known := self.some_dialog():
            self.world.history.moved.add(known[0])
            await tx.move(known[0], self.chance.choice("gh"))

    async def swap(self, tx, attempt):
        service, name = self.services[0], self.chance.choice("gggh")
        found, left = await tx.get_state(name, service=service), self.world.history.tick()
        await asyncio.sleep(self.chance.choice([0, 0.2]))
        await tx.set_state(name, left, service=service)
        await tx.flush()
        await asyncio.sleep(self.chance.choice([0, 0.2]))
        attempt.swaps.append(((self.machine.number, service, name), found, left))

    def is_post(self, message):
        is_ours = message.type not in SYSTEM_TYPES
        was_retried = is_ours and number_of(message.body) in self.world.history.retried
        return was_retried or "post" in message.headers

    def some_dialog(self):
        return self.chance.choice(self.dialogs[-6:]) if self.dialogs else None

    def opening(self):
        pick = self.chance.choice
        source, target = pick(self.services), pick(self.world.targets)
        target = pick([target, ASTRAY]) if self.uses("redirects") else target
        options = {
            "group": pick([None, None, None, "g", "h"]),
            "target_group": pick([None, None, "g", "h"]),
            "lifetime": pick([None, None, 1, 500]) if self.uses("lifetimes") else None,
        }
        stream = options["target_group"] and (source, target, options["target_group"])
        return source, target, options, stream

    def envelope(self):
        pick = self.chance.choice
        return {
            "delay": pick([None] * 5 + [0.3, 100]) if self.uses("delays") else None,
            "type": pick(["DEFAULT", "json", "xml"]) if self.uses("validation") else "DEFAULT",
        }

    def word(self):
        return POISON if self.uses("poison") and self.chance.random() < 0.02 else ""

    def body(self, attempt, options, stream, copies=1, dialog=None):
        number, luck = self.world.history.tick(), self.chance.random()
        is_invalid = luck < 0.1 and options["type"] != "DEFAULT"
        word = self.word()
        is_delayed, is_undeliverable = bool(options["delay"]), is_invalid or word == POISON
        attempt.sent.append(Sent(number, copies, is_delayed, stream, dialog, is_undeliverable))
        if dialog is None:
            options["headers"] = {"post": True}
        padding = self.chance.choice([70_000, 300_000]) if self.uses("large") and luck > 0.95 else 0
        content = json.dumps([number, word + " " * padding]).encode()
        if options["type"] == "xml":
            return (b"<odd>%s</odd>" if is_invalid else b"<note>%s</note>") % content
        return b"!" * is_invalid + content


class Operator:
    """Changes definitions under load."""

    def __init__(self, world, machine, broker):
        self.world, self.machine, self.broker = world, machine, broker
        self.pick = world.loop.chance.choice

    async def run(self):
        chores = [getattr(self, name) for name in self.world.features if hasattr(self, name)]
        while self.world.is_stormy:
            await asyncio.sleep(self.world.loop.chance.expovariate(3))
            try:
                await self.pick([*chores, self.look])(self.pick(self.world.services[self.machine]))
            except client.BrokerError as error:
                tolerate(error)

    async def look(self, service):
        for row in await self.broker.view("transmission_queue"):
            if not row["transmission_status"]:
                raise Broken(f"a held message has no reason: {row}")
        peeked = await self.broker.peek(service)
        self.world.history.note_seen(one for one in peeked if one.status != "sent")
        await self.broker.status()

    async def queues(self, service):
        await self.broker.alter_queue(
            service,
            enabled=self.pick([True, True, False]),
            max_messages=self.pick([None, None, 2]),
            retention=self.pick([False, True]),
            poison=self.pick(["backoff", "dead_letter", "park", "disable", "off"]),
            retry_delay=self.pick([None, None, 0.05, 2]),
            max_attempts=1,
        )

    async def priorities(self, service):
        await self.broker.alter_priority("p", level=self.pick([1, 9]), local_service=service)

    async def idle(self, service):
        queue = self.pick(self.world.services[self.machine])
        await self.broker.alter_service(service, idle_limit=self.pick([None, 1, 400]), queue=queue)

    async def drops(self, service):
        with suppress(client.UnknownService):
            await self.broker.drop_service(service)
        await asyncio.sleep(self.pick([0, 0.3]))
        await self.broker.create_service(service)

    async def databases(self, service):
        changes = [{"enabled": False}, {"error_conversations": True}, {"new_broker": True}]
        await self.broker.alter_database(
            "master", **self.pick([*changes, *[{"enabled": True}] * 4])
        )

    async def destruction(self, service):
        self.world.history.may_vanish = True
        for row in (await self.broker.view("failing_messages"))[:1]:
            await self.broker.discard(row["id"])
        await self.broker.discard(queue=service, group="h")
        await self.broker.purge(service=service, state=self.pick([None, "DI", "CO"]))

    async def retries(self, service):
        rows = await self.broker.find(places="dead", limit=self.pick([1, 2, 9]))
        rows = [r for r in rows if r["type"] not in SYSTEM_TYPES and "may or" not in r["reason"]]
        self.world.history.retried.update(number_of(row["body"]) for row in rows)
        if len(rows) == 1:
            await self.broker.retry(rows[0]["id"])
        elif rows:
            await self.broker.retry(ids=[row["id"] for row in rows])
        await self.broker.resume_queue(service)

    async def redirects(self, service):
        """Also away from a service that exists, whose messages a link may have taken."""
        far = [name for name in self.world.targets if name not in self.world.services[self.machine]]
        await self.broker.redirect(self.pick([ASTRAY, self.pick([ASTRAY, *far])]), "fixed")

    async def routes(self, service):
        if others := [m for m in self.world.machines if m is not self.machine]:
            other = self.pick(others)
            addresses = [f"link://m{other.number}", f"tcp://{other.link_address}", "link://none"]
            await self.broker.alter_route(f"shared{other.number}", address=self.pick(addresses))

    async def relinking(self, service):
        for row in (await self.broker.view("links"))[: self.pick([0, 0, 1])]:
            change = self.pick([{"deny": [service]}, {"allow": [service]}, None])
            if change is None:
                await self.broker.reset_link(row["name"])
            else:
                await self.broker.alter_link(row["name"], **change)

    async def sharing(self, service):
        await settle_orphans(self.world, self.broker)

    async def tsql(self, service):
        """A database's table file comes and goes with it."""
        with suppress(client.ObjectExists):
            await self.broker.create_database("scratch")
        async with self.broker.transaction() as tx:
            await tx.tsql("USE scratch; IF OBJECT_ID('T') IS NULL CREATE TABLE T (N INT)")
            await tx.tsql("INSERT T VALUES (1)")
        if self.pick([True, False]):
            await self.broker.drop_database("scratch")

    async def rotation(self, service):
        await self.broker.rotate_key()
