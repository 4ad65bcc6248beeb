"""`brokerd demo --linked`: orders cross a link that is cut half-way, and healed."""

import asyncio
from collections import Counter

import click

from brokerd.cli.output import say
from brokerd.relay import relay
from brokerd.throwaway import throwaway_daemon
from brokerd_client import AsyncBroker, connect_async

_TIMEOUT = 30


async def run(orders: int) -> None:
    with throwaway_daemon() as near, throwaway_daemon("--link", "127.0.0.1:0") as far:
        async with (
            await connect_async(near.url) as shop,
            await connect_async(far.url) as office,
            relay(far.link) as network,
        ):
            await shop.create_service("shop")
            await office.create_service("billing")
            token = await office.invite_link("shop", allow=["billing"], address=network.address)
            await shop.join_link("office", token)
            say("Started two throwaway daemons, and linked 'shop' to 'billing' on the other.")
            first, rest = range(1, orders // 2 + 1), range(orders // 2 + 1, orders + 1)
            await _place(shop, first)
            invoices = await _bill(shop, office, len(first))
            network.cut()
            say("         *** the link is cut ***")
            await _place(shop, rest)
            while (await shop.view("links"))[0]["state"] == "up":
                await asyncio.sleep(0.01)
            for held in await shop.view("transmission_summary"):
                say(f"shop     holds {held['messages']}. {held['transmission_status']}")
            network.heal()
            say("         *** the link is healed ***")
            invoices += await _bill(shop, office, len(rest))
    if invoices != Counter(range(1, orders + 1)):
        raise click.ClickException(f"Invoices by order: {dict(invoices)}.")
    say(f"Every order was billed exactly once: {orders} orders, 0 lost, 0 repeated.")


async def _place(shop: AsyncBroker, numbers: range) -> None:
    for number in numbers:
        async with shop.transaction() as tx:
            await tx.send(await tx.begin_dialog("shop", "billing"), {"order": number}, type="order")
    say(f"shop     placed orders {numbers[0]} to {numbers[-1]}")


async def _bill(shop: AsyncBroker, office: AsyncBroker, count: int) -> Counter[int]:
    invoices: Counter[int] = Counter()
    for _ in range(count):
        async with office.transaction() as tx:
            (order,) = await tx.receive("billing", top=1, timeout=_TIMEOUT)
            await tx.reply(order, order.json, type="invoice")
            await tx.end(order.dialog)
        say(f"billing  billed order {order.json['order']}")
    for _ in range(2 * count):
        async with shop.transaction() as tx:
            (message,) = await tx.receive("shop", top=1, timeout=_TIMEOUT)
            if message.is_end:
                await tx.end(message.dialog)
            else:
                invoices[message.json["order"]] += 1
    return invoices
