import pytest
from django.db import connection
from shop.models import Order
from shop.worker import worker


@pytest.fixture
def broker(brokerd):
    brokerd.create_service("shop")
    brokerd.create_service("billing")
    return brokerd


@pytest.mark.django_db
def test_a_checkout_tells_billing(client, broker):
    order = client.post("/orders", {"total": "19.90"}).json()["order"]
    assert broker.drain_outbox(connection) == 1
    assert [m.json for m in broker.peek("billing")] == [{"order": order, "total": "19.90"}]


@pytest.mark.django_db
def test_a_refused_checkout_sends_nothing(client, broker):
    assert client.post("/orders", {"total": "0"}).status_code == 400
    assert broker.drain_outbox(connection) == 0


@pytest.mark.django_db(transaction=True)  # the worker's threads see only what is committed
def test_the_worker_charges_one_order_and_rejects_another(client, broker):
    client.post("/orders", {"total": "20"})
    client.post("/orders", {"total": "5000"})
    broker.drain_outbox(connection)
    worker.run(broker, until_idle=True, raise_errors=True)
    assert list(Order.objects.order_by("id").values_list("is_paid", flat=True)) == [True, False]
    assert "over the card's limit" in broker.view("dead_letters")[0]["reason"]
