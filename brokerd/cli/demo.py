"""`brokerd demo`: an order conversation that survives kill -9."""

import asyncio
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import click

from brokerd.cli import linked_demo
from brokerd.cli.common import clean_up_on_sigterm
from brokerd.cli.output import say
from brokerd.throwaway import ChildDaemon, throwaway_daemon
from brokerd_client import Broker, ConnectionLost, Transaction, connect

_TIMEOUT = 30


@click.command()
@click.option("--orders", type=click.IntRange(2, 100_000), default=10, show_default=True)
@click.option("--linked", is_flag=True, help="Use two daemons, and cut their link instead.")
def demo(orders: int, linked: bool) -> None:
    """Bill some orders on a throwaway daemon, killing it half-way."""
    clean_up_on_sigterm()
    if linked:
        asyncio.run(linked_demo.run(orders))
        return
    with throwaway_daemon() as daemon, ThreadPoolExecutor(1) as pool, connect(daemon.url) as broker:
        say("Started a throwaway daemon, with the services 'shop' and 'billing'.")
        broker.create_service("shop")
        broker.create_service("billing")
        for number in range(1, orders + 1):
            with broker.transaction() as tx:
                tx.send(tx.begin_dialog("shop", "billing"), {"order": number}, type="order")
        say(f"shop     placed {orders} orders, each on its own dialog")
        collected = pool.submit(_collect_invoices, broker, orders)
        _bill(broker, daemon, orders)
        invoices = collected.result()
        left_open = len(broker.view("conversation_endpoints"))
    if left_open or invoices != Counter(range(1, orders + 1)):
        raise click.ClickException(f"Invoices by order: {dict(invoices)}; {left_open} left open.")
    say(f"shop     received {invoices.total()} invoices and ended its dialogs")
    say(f"Every order was billed exactly once: {orders} orders, 0 lost, 0 repeated.")


def _bill(broker: Broker, daemon: ChildDaemon, orders: int) -> None:
    crashed = False

    def bill_one(tx: Transaction) -> int:
        nonlocal crashed
        (order,) = tx.receive("billing", top=1, timeout=_TIMEOUT)
        tx.reply(order, order.json, type="invoice")
        tx.end(order.dialog)
        number = int(order.json["order"])
        if number > orders // 2 and not crashed:
            crashed = True
            tx.flush()
            say(f"billing  has written the invoice for order {number}, but not committed it")
            daemon.kill()
            say("         *** kill -9: the daemon is dead ***")
            daemon.start()
            say("         *** the daemon is back ***")
        return number

    for _ in range(orders):
        say(f"billing  billed order {_until_committed(broker, bill_one, 'billing')}")


def _collect_invoices(broker: Broker, orders: int) -> Counter[int]:
    def collect_one(tx: Transaction) -> int:
        invoice, end = tx.receive("shop", timeout=_TIMEOUT)
        tx.end(end.dialog)
        return int(invoice.json["order"])

    return Counter(_until_committed(broker, collect_one, "shop   ") for _ in range(orders))


def _until_committed(broker: Broker, work: Callable[[Transaction], int], who: str) -> int:
    while True:
        try:
            with broker.transaction() as tx:
                return work(tx)
        except ConnectionLost:
            if broker.is_closed:
                raise
            say(f"{who}  was told that its transaction did not commit, and runs it again")


COMMANDS = [demo]
