from django.urls import path

from cyborg_dashboard import profiles
from cyborg_dashboard.admin.profiles import tables, views

urlpatterns = [
    path("", profiles.Index.as_view(table_class=tables.Profiles), name="index"),
    path("create/", views.Create.as_view(), name="create"),
    path("fit/", views.fit, name="fit"),
    path("<uuid:uuid>/copy/", views.Create.as_view(), name="copy"),
    path("<uuid:uuid>/edit/", views.Edit.as_view(), name="edit_profile"),
    path("<uuid:uuid>/delete/", views.Delete.as_view(), name="delete_profile"),
]
