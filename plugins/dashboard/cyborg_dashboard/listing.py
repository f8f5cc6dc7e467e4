"""Horizon's tables, on the API's objects and its paging."""

from collections.abc import Callable, Sequence
from typing import Any

from django.http import HttpRequest
from django.urls import reverse
from horizon import tables
from horizon.utils.functions import get_page_size

from cyborg_dashboard import api
from cyborg_dashboard.api import Json
from cyborg_dashboard.names import Names


class Table(tables.DataTable):
    empty_message = ""

    def __init__(self, request: HttpRequest, rows: Sequence[Json] = (), names: Names | None = None) -> None:
        super().__init__(request, list(rows), needs_form_wrapper=False)
        self.names = names
        self.has_earlier = self.has_later = False

    def read_page(self, collection: str, **query: object) -> Json:
        """Fill it with the page that the URL names, and return the query that did."""
        after, before = (self.request.GET.get(self.parameter(side)) or None for side in ("after", "before"))
        size, is_descending = get_page_size(self.request), query.get("sort_dir") == "desc"
        query |= {"limit": size + 1, "marker": before or after}
        query["sort_dir"] = "asc" if is_descending == bool(before) else "desc"
        rows = api.items(self.request, collection, **query)
        has_more = len(rows) > size
        self.data = rows[:size][::-1] if before else rows[:size]
        self.has_earlier, self.has_later = (has_more, True) if before else (bool(after), has_more)
        return query

    def get_object_id(self, row: Json) -> str:
        return str(row["uuid"])

    def get_empty_message(self) -> str:
        return self.empty_message

    def has_prev_data(self) -> bool:
        return self.has_earlier

    def has_more_data(self) -> bool:
        return self.has_later

    def get_prev_pagination_string(self) -> str:
        return self.query_with("before", self.data[0])

    def get_pagination_string(self) -> str:
        return self.query_with("after", self.data[-1])

    def parameter(self, side: str) -> str:
        return f"{self.name}_{side}"

    def query_with(self, side: str, row: Json) -> str:
        """It keeps the search, and the pages of other tables."""
        query = self.request.GET.copy()
        for one in ("after", "before"):
            query.pop(self.parameter(one), None)
        query[self.parameter(side)] = row["uuid"]
        return str(query.urlencode())


class Column(tables.Column):
    """A browser would sort only the page that it has."""

    def __init__(self, transform: str | Callable[[Json], object], title: str, **options: Any) -> None:
        super().__init__(transform, verbose_name=title, sortable=False, **options)


class NamedColumn(Column):
    """Its function is also given the table's `Names`."""

    def __init__(self, show: Callable[[Json, Names], object], title: str, **options: Any) -> None:
        super().__init__("", title, **options)
        self.show = show

    def get_raw_data(self, row: Json) -> object:
        return self.show(row, self.table.names)


class DialogLink(tables.LinkAction):
    """An action on one row. Its `name` is also that of its URL, in the admin's panel `panel`."""

    panel = "accelerator_hosts"
    classes = ("ajax-modal",)
    action_type = "default"

    def get_link_url(self, row: Json) -> str:
        return str(reverse(f"horizon:admin:{self.panel}:{self.name}", args=[row["uuid"]]))
