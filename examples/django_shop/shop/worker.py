"""Run it with `brokerd work shop.worker:worker`."""

import os

import django
from django.db import connection

from brokerd_client import Reject, Worker

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
django.setup()

from shop.messages import OrderPlaced  # noqa: E402  (models need the setup first)
from shop.models import Order  # noqa: E402

worker = Worker("billing", share_with=lambda: connection)


@worker.on(OrderPlaced)
def charge(tx, message):
    if message.value.total > 1000:
        raise Reject("The total is over the card's limit.")
    order = Order.objects.select_for_update().get(id=message.value.order)
    order.is_paid = True
    order.save()
