from django.test import TestCase

from queuety_pg.testing import drain, fake
from shop.models import Order
from shop.tasks import confirm_order


class Orders(TestCase):
    def test_an_order_enqueues_its_confirmation(self):
        with fake() as pushed:
            response = self.client.post("/orders", {"email": "a@example.com"})
        pushed.assert_pushed(confirm_order, {"args": [response.json()["order"]]})

    def test_the_task_confirms_the_order(self):
        self.client.post("/orders", {"email": "a@example.com"})
        drain()
        self.assertTrue(Order.objects.get().is_confirmed)
