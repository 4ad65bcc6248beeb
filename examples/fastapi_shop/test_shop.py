import pytest
from billing import worker
from database import Order, Session, create_tables, engine
from httpx import ASGITransport, AsyncClient
from sqlalchemy import select, text
from web import app

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def client():
    await create_tables()
    async with engine.begin() as connection:
        await connection.execute(text("TRUNCATE orders, brokerd_outbox"))
    async with AsyncClient(transport=ASGITransport(app), base_url="http://shop") as client:
        yield client
    await engine.dispose()


@pytest.fixture
def broker(brokerd):
    brokerd.create_service("shop")
    brokerd.create_service("billing")
    return brokerd


async def drain(broker):
    async with Session.begin() as session:
        return await session.run_sync(broker.drain_outbox)


async def test_a_checkout_tells_billing(client, broker):
    order = (await client.post("/orders", json={"total": "19.90"})).json()["order"]
    assert await drain(broker) == 1
    assert [m.json for m in broker.peek("billing")] == [{"order": order, "total": "19.90"}]


async def test_a_refused_checkout_sends_nothing(client, broker):
    assert (await client.post("/orders", json={"total": 0})).status_code == 400
    assert await drain(broker) == 0


async def test_the_worker_charges_one_order_and_rejects_another(client, broker):
    for total in 20, 5000:
        await client.post("/orders", json={"total": total})
    await drain(broker)
    await worker.run_async(broker, until_idle=True, raise_errors=True)
    async with Session() as session:
        assert list(await session.scalars(select(Order.is_paid).order_by(Order.id))) == [
            True,
            False,
        ]
    assert "over the card's limit" in broker.view("dead_letters")[0]["reason"]
