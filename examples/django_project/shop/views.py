from django.db import transaction
from django.http import Http404, JsonResponse
from django.views.decorators.http import require_POST

from shop.models import Order
from shop.tasks import confirm_order

try:
    from django.tasks.exceptions import TaskResultDoesNotExist
except ImportError:  # before Django 6
    from django_tasks.exceptions import TaskResultDoesNotExist


class CardDeclined(Exception):
    pass


def charge(card):
    if card == "declined":
        raise CardDeclined


@require_POST
def place_order(request):
    try:
        with transaction.atomic():
            order = Order.objects.create(email=request.POST["email"])
            result = confirm_order.enqueue(order.id)
            charge(request.POST.get("card"))  # if it fails, there is neither an order nor a task
    except CardDeclined:
        return JsonResponse({"error": "the card was declined"}, status=402)
    return JsonResponse({"order": order.id, "confirmation": result.id}, status=201)


def show_confirmation(request, result_id):
    try:
        result = confirm_order.get_result(result_id)
    except TaskResultDoesNotExist:
        raise Http404 from None
    sent_to = result.return_value if result.status == "SUCCESSFUL" else None
    return JsonResponse({"status": result.status, "sent_to": sent_to})
