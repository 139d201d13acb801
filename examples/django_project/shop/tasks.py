from shop.models import Order

try:
    from django.tasks import task
except ImportError:  # before Django 6
    from django_tasks import task


@task
def confirm_order(order_id):
    order = Order.objects.get(id=order_id)
    if not order.is_confirmed:  # a task may run more than once
        print(f"Order {order.id} is confirmed to {order.email}", flush=True)
        order.is_confirmed = True
        order.save()
    return order.email
