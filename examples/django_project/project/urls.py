from django.urls import path
from shop import views

urlpatterns = [
    path("orders", views.place_order),
    path("confirmations/<result_id>", views.show_confirmation),
]
