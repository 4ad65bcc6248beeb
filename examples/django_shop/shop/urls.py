from decimal import Decimal

from django.db import connection, transaction
from django.http import JsonResponse
from django.urls import path
from django.views.decorators.http import require_POST

from brokerd_client import outbox
from shop.messages import OrderPlaced
from shop.models import Order


@require_POST
def checkout(request):
    order = Order.objects.create(total=Decimal(request.POST["total"]))
    outbox(connection).post("shop", "billing", OrderPlaced(order.id, order.total))
    if order.total <= 0:
        transaction.set_rollback(True)  # which takes the message back too
        return JsonResponse({"error": "The total must be above 0."}, status=400)
    return JsonResponse({"order": order.id}, status=201)


urlpatterns = [path("orders", checkout)]
