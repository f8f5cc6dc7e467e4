"""/rankings"""

from cyborg.api.framework.call import Call
from cyborg.api.framework.routing import Controller, expose
from cyborg.api.schemas import rankings as resources
from cyborg.api.schemas.fields import TEXT
from cyborg.api.schemas.overview import Refusal
from cyborg.api.services import rankings
from cyborg.api.versions import Version
from cyborg.objects import errors
from cyborg.objects.rules.ranking import Choice


class RankingsController(Controller):
    @expose(
        "POST",
        "cyborg:capacity:get_all",
        takes=resources.QUESTION,
        since=Version.ERROR_CODES,
        returns={"hosts": [resources.RankedHost], "settled_consumers": [TEXT]},
        errors={errors.NotFound: "There is no such profile, image or function."},
    )
    def index(self, call: Call) -> object:
        """Rank the providers that could serve a profile, by what each choice would cost later requests.

        It changes nothing, and reserves nothing. `settled_consumers` are those of `pending` whose binds
        have come, so that the caller can forget them.
        """
        backend, question = call.backend, call.body
        groups = rankings.groups_of(backend.queries, question.device_profile_name, question.groups or [])
        pending = [
            rankings.Pending(one.consumer_uuid, one.provider_uuid, one.resources, one.is_moving)
            for one in question.pending or ()
        ]
        # Before the supply is read, so that a bind in between counts twice rather than not at all.
        settled = rankings.settled(backend.queries, call.caller, pending)
        found = rankings.rank_hosts(
            backend.queries,
            rankings.asking(groups, call.images_named if question.with_images else None),
            question.candidates,
            backend.now(),
            count=question.count,
            isolate=question.isolate,
            pending=[one for one in pending if one.consumer_uuid not in settled],
            held=rankings.held_by(backend.queries, call.caller, question.consumer_uuid),
        )

        def choice(one: Choice) -> resources.Choice:
            providers = {str(index): uuid for index, uuid in sorted(one.providers.items())}
            return resources.Choice.at(call.version, providers=providers, cost=float(one.cost))

        hosts = [
            resources.RankedHost.at(
                call.version,
                root_provider_uuid=root_uuid,
                hostname=hostname,
                choices=list(map(choice, ranking.choices)),
                following=list(map(choice, ranking.following)),
                refusal=ranking.refusal and Refusal.at(call.version, **ranking.refusal._asdict()),
                is_contested=is_contested,
                is_cut_short=is_cut_short,
            )
            for root_uuid, hostname, ranking, is_contested, is_cut_short in found
        ]
        return {"hosts": hosts, "settled_consumers": sorted(settled)}
