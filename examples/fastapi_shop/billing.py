"""Run it with `brokerd work billing:worker`."""

from database import Order, OrderPlaced, Session, engine

from brokerd_client import Reject, Worker

worker = Worker("billing", share_with=Session)


@worker.on(OrderPlaced)
async def charge(tx, message):
    if message.value.total > 1000:
        raise Reject("The total is over the card's limit.")
    order = await tx.connection.get_one(Order, message.value.order, with_for_update=True)
    order.is_paid = True


@worker.on_stop
async def close_pool():
    await engine.dispose()
