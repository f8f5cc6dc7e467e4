"""/capacity"""

from collections import Counter, defaultdict
from dataclasses import asdict, replace

from cyborg.api.controllers.capacity_counts import ClassesController, FitsController, TotalsController
from cyborg.api.framework.call import Call
from cyborg.api.framework.routing import Controller, expose
from cyborg.api.schemas import overview as resources
from cyborg.api.schemas.parameters import Parameter
from cyborg.api.schemas.scalars import OneOf, Positive, Uuid
from cyborg.api.versions import Version
from cyborg.db import overview
from cyborg.objects import errors, profiles
from cyborg.objects.rules.availability import Refusal, Wanted

_CAPACITY_FILTERS = {
    "resource_class": Parameter(about="Only providers of this class."),
    "hostname": Parameter(about="Only those below this root provider."),
    "examples": Parameter(
        OneOf(("true",)),
        Version.ERROR_CODES,
        "Name only examples of each entry's providers, which is quick in a large fleet. Not with `hostname`.",
    ),
}
_WANTED = {
    "amount": Parameter(Positive(), Version.ERROR_CODES, "Say of each whether it can give this much now."),
    "bitstream_id": Parameter(
        Uuid(), since=Version.ERROR_CODES, about="With `amount`: programmed with this image."
    ),
    "function_id": Parameter(
        since=Version.ERROR_CODES, about="With `amount`: programmed with this function."
    ),
    "compute": Parameter(Positive(), Version.ERROR_CODES, "With `amount`: a slice with this compute."),
    "pairs": Parameter(
        OneOf(("true", "false")), Version.ERROR_CODES, "With `amount`: each with its card's second function."
    ),
}


class CapacityController(Controller):
    totals = TotalsController()
    classes = ClassesController()
    fits = FitsController()

    @expose(
        "GET",
        "cyborg:capacity:get_all",
        query={**_CAPACITY_FILTERS, **_WANTED},
        since=Version.OPERATOR_TOOLS,
        returns={"capacity": [resources.Capacity]},
        errors={errors.NotFound: "There is no such image or function."},
    )
    def index(self, call: Call) -> object:
        """Show what the providers have, with those that are alike in one entry."""
        alike: defaultdict[tuple[overview.Stock, Refusal | None], dict[str, str]] = defaultdict(dict)
        counts = Counter[tuple[overview.Stock, Refusal | None]]()
        for row, count in _stocks(call):
            key = visible_stock(call, row), row.refusal
            alike[key][row.provider_uuid] = row.name
            counts[key] += count
        entries = [
            resources.Capacity.at(
                call.version,
                stock=stock_view(call, stock),
                providers=providers,
                count=counts[stock, refusal],
                refusal=_refusal(call, refusal),
            )
            for (stock, refusal), providers in alike.items()
        ]
        return {"capacity": entries}


def _stocks(call: Call) -> list[tuple[overview.StockRow, int]]:
    """Each with the number of providers that it stands for."""
    queries, filters = call.backend.queries, call.filters(*_WANTED, "examples")
    if "examples" not in call.query:
        return [(row, 1) for row in overview.stocks(queries, filters, call.now, _wanted(call))]
    if "hostname" in filters:
        raise errors.Invalid("The query parameter 'examples' cannot be used together with 'hostname'.")
    return overview.example_stocks(queries, filters.get("resource_class"), call.now, _wanted(call))


def _wanted(call: Call) -> Wanted | None:
    if "amount" not in call.query:
        if given := [name for name in _WANTED if name in call.query]:
            raise errors.Invalid(f"The query parameter '{given[0]}' needs 'amount'.")
        return None
    image = profiles.image({f"accel:{name}": value for name, value in call.query.items()})
    images = call.images_named(*image) if image else []
    return Wanted(call.query["amount"], images, call.query.get("pairs") == "true", call.query.get("compute"))


def _refusal(call: Call, refusal: Refusal | None) -> resources.Refusal | None:
    return refusal and resources.Refusal.at(call.version, reason=refusal.reason, detail=refusal.detail)


def visible_stock(call: Call, row: overview.StockRow) -> overview.Stock:
    if row.private_image is None:
        return row.stock
    return replace(row.stock, traits=tuple(call.privacy.traits(row.stock.traits, row.private_image)))


def stock_view(call: Call, stock: overview.Stock) -> resources.Stock:
    return resources.Stock.at(
        call.version,
        **{name: list(value) if isinstance(value, tuple) else value for name, value in asdict(stock).items()},
    )
