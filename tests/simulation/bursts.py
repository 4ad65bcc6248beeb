"""Commits of several posts to a queue that nothing else holds up, and a reader that follows them.

With the feature "slices" such a commit is applied in pieces. The reader's own post then begins
after a message of that commit was seen, and must arrive behind all of them.
"""

import brokerd_client as client
from brokerd.engine.rules.transactions import remainders, storing
from simulation.history import Sent, number_of

QUEUE = "in_order"
_SERVICES = (QUEUE, "in_order_too")


def small_slices(loop, history):
    """Replacements that make ordinary transactions large, and let time pass during each slice."""
    pick = loop.chance.choice

    def taking_time(function):
        def slowly(*arguments):
            """A slice that is put off is tried again in the loop's next round."""
            loop.now += loop.delay()
            if loop.chance.random() >= slowness:
                function(*arguments)

        return slowly

    large, slowness = pick([1, 1, 2, 4]), pick([0, 0.6, 0.9])
    history.large = large
    return {
        "brokerd.engine.state.transaction.LARGE": large,
        "brokerd.engine.state.transaction._MANY_MESSAGES": pick([3, 50_000]),
        "brokerd.engine.state.transaction._LARGE_SIZE": pick([2000, 16 * 1024 * 1024]),
        f"{remainders.__name__}.LARGE": large,
        f"{remainders.__name__}._RELEASED_AT_ONCE": pick([1, 64]),
        f"{remainders.__name__}.advance": taking_time(remainders.advance),
        f"{storing.__name__}.PIECE": pick([1, 2, 3, 5]),
        f"{storing.__name__}._PIECE_SIZE": pick([500, 2 * 1024 * 1024]),
        f"{storing.__name__}._add_piece": taking_time(storing._add_piece),
        "brokerd.runtime.session._TURN": pick([1, 4, 1000]),
    }


async def define(admin):
    for service in _SERVICES:
        await admin.create_service(service, queue=QUEUE if service != QUEUE else None)


async def post(world, machine, tx, attempt, count):
    chance = world.loop.chance
    services = chance.sample(_SERVICES, chance.choice([1, 1, 2]))
    for _ in range(count):
        number, service = world.history.tick(), chance.choice(services)
        # A disabled database holds messages, and each service's are released on their own.
        line = machine.number, service if "databases" in world.features else QUEUE
        attempt.sent.append(Sent(number, 1, False, None, line=line))
        await tx.post("fixed", service, b"[%d]" % number, headers={"post": True})


async def follow(world, machine, broker, tolerate):
    """Receives what comes, and often posts in the same transaction."""
    history, chance = world.history, world.loop.chance
    while world.is_stormy:
        attempt = history.begin()
        try:
            async with broker.transaction() as tx:
                found = await tx.receive(QUEUE, groups=chance.choice([1, 5]), timeout=0.5)
                history.note_seen(found)
                attempt.received = [(history.tick(), machine.number, m) for m in found]
                if any(number_of(m.body) % 3 == 0 for m in found):
                    await post(world, machine, tx, attempt, 1)
                attempt.committing = history.tick()
            attempt.committed = True
        except client.BrokerError as error:
            tolerate(error)
            attempt.committed = error.committed
        attempt.ended = history.tick()
