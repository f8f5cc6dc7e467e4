"""/capacity/totals, /capacity/classes and /capacity/fits"""

from collections.abc import Callable, Sequence
from functools import cache

from cyborg.api.framework.call import Call
from cyborg.api.framework.routing import Controller, expose
from cyborg.api.schemas import capacity as resources
from cyborg.api.schemas.parameters import PAGING, Parameter, sort_dir
from cyborg.api.services import capacity, rankings
from cyborg.api.versions import Version
from cyborg.objects import errors, names, profiles
from cyborg.objects.bitstreams import Bitstream
from cyborg.objects.rules import fitting
from cyborg.objects.rules.capacity import FREE, HELD, UNUSABLE

_RULE = "cyborg:capacity:get_all"
_HOST = {"host": Parameter(about="Only this host, by its agent's name or its root provider's.")}
_ORDER = {"sort_dir": sort_dir(Version.ERROR_CODES), **PAGING}


class TotalsController(Controller):
    @expose(
        "GET",
        _RULE,
        query={"resource_class": Parameter(), **_HOST},
        since=Version.ERROR_CODES,
        returns={"totals": [resources.Total]},
    )
    def index(self, call: Call) -> object:
        """Sum the fleet by class and model."""
        with call.backend.queries.session() as session:
            found = capacity.totals(session, call.now, call.query.get("host"))
        totals = [
            resources.Total.at(
                call.version,
                resource_class=resource_class,
                model=model,
                owner="nova" if owned_by_nova else "cyborg",
                total=amounts.total(),
                held=amounts[HELD],
                free=amounts[FREE],
                unavailable={str(one): amounts[one] for one in sorted(amounts.keys() - {HELD, FREE})},
            )
            for (resource_class, model, owned_by_nova), amounts in sorted(found.items())
            if call.query.get("resource_class", resource_class) == resource_class
        ]
        return {"totals": totals}


class ClassesController(Controller):
    @expose("GET", _RULE, since=Version.ERROR_CODES, returns={"classes": [resources.OfferedClass]})
    def index(self, call: Call) -> object:
        """List the fleet's classes, with their traits and sizes."""
        with call.backend.queries.session() as session:
            found = capacity.classes(session, call.now)
        views = [
            resources.OfferedClass.at(
                call.version,
                resource_class=resource_class,
                # An image may be another project's own.
                traits=sorted(
                    one for one in own.traits if call.caller.is_admin or not names.is_image_trait(one)
                ),
                sizes=sorted(own.sizes),
                providers=own.providers,
            )
            for resource_class, own in sorted(found.items())
        ]
        return {"classes": views}


class FitsController(Controller):
    @expose(
        "GET",
        _RULE,
        query={"name": Parameter(about="Only this profile."), **_HOST, **_ORDER},
        since=Version.ERROR_CODES,
        returns={"fits": [resources.ProfileFit]},
    )
    def index(self, call: Call) -> object:
        """Say of each device profile how many more consumers would fit."""
        rows = call.backend.queries.profiles(call.filters("host"), call.page())
        look_up = cache(call.images_named)
        questions: list[fitting.Question | capacity.Fit] = []
        for row in rows:
            try:
                questions.append(_question(row.groups, look_up))
            except (errors.Invalid, errors.NotFound) as error:
                questions.append(capacity.Fit(0, 0, False, capacity.Obstacle(None, UNUSABLE, error.message)))
        with call.backend.queries.session() as session:
            fits = capacity.Fits(session, call.backend.outcomes, call.now, call.query.get("host"))
            found = [one if isinstance(one, capacity.Fit) else fits.of(one) for one in questions]
        views = [
            resources.ProfileFit.at(call.version, uuid=row.uuid, name=row.name, **_fields(call, fit))
            for row, fit in zip(rows, found, strict=True)
        ]
        return call.collection("fits", views)

    @expose(
        "POST",
        _RULE,
        beside=index,
        query=_HOST,
        takes=resources.UNSAVED,
        since=Version.ERROR_CODES,
        returns=resources.UnsavedFit,
        errors={errors.NotFound: "There is no such image or function."},
    )
    def of_groups(self, call: Call) -> object:
        """Say how many consumers of these groups would fit. It saves and reserves nothing."""
        question = _question(call.body.groups, call.images_named)
        with call.backend.queries.session() as session:
            fit = capacity.Fits(session, call.backend.outcomes, call.now, call.query.get("host")).of(question)
            hostnames = capacity.example_hostnames(session, fit)
        return resources.UnsavedFit.at(call.version, example_hosts=hostnames, **_fields(call, fit))


def _question(
    groups: Sequence[profiles.Group], look_up: Callable[[str, str], Sequence[Bitstream]]
) -> fitting.Question:
    profiles.check_usable(groups)
    if not (asking := rankings.asking(groups, look_up)):
        raise errors.Invalid("No group asks for resources.")
    return fitting.Question([fitting.Need(index, group, groups[index]) for index, group in asking.items()])


def _fields(call: Call, fit: capacity.Fit) -> dict[str, object]:
    obstacle = fit.obstacle and resources.Obstacle.at(call.version, **fit.obstacle._asdict())
    return {
        "count": fit.consumers,
        "hosts": fit.hosts,
        "is_cut_short": fit.is_cut_short,
        "obstacle": obstacle,
    }
