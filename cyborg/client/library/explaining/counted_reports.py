"""The same reports for a large fleet, from Cyborg's counts and one example of each kind of provider."""

from collections.abc import Sequence
from typing import Any

from cyborg.client.library.allocations import Allocations
from cyborg.client.library.choosing.survey import Roots, Survey
from cyborg.client.library.explaining.causes import ListedProvider
from cyborg.client.library.explaining.group_reports import Reporter
from cyborg.objects import profiles
from cyborg.objects.rules.availability import why_wrong_traits


class PlacementDiffers(Exception):
    """Only a list of every provider can show how."""


class CountingReporter(Reporter):
    """It asks Placement about the fleet only where it expects an empty answer, which is quick."""

    def _capacity_for(self, group: profiles.Group) -> Any:
        return self._survey.capacity_for(group, examples="true")

    def _classes(self) -> set[str]:
        return {entry["stock"]["resource_class"] for entry in self._survey.capacity(examples="true")}

    def _providers(self, capacity: Any, traits: set[str]) -> list[ListedProvider]:
        present = {trait for entry in capacity for trait in entry["stock"]["traits"]}
        if any(self._survey.roots(required=trait) for trait in traits - present):
            raise PlacementDiffers
        providers = []
        for entry in capacity:
            facts = entry["stock"], entry["refusal"], frozenset(entry["stock"]["traits"])
            first, *others = (ListedProvider(uuid, name, *facts) for uuid, name in entry["providers"].items())
            providers += [first._replace(stands_for=entry["count"] - len(others)), *others]
        return providers

    def _offered(self, group: profiles.Group, providers: Sequence[ListedProvider]) -> Roots:
        """Those that are free are taken to be on offer. Their roots are not needed."""
        free = [one.uuid for one in providers if not (one.refusal or why_wrong_traits(group, one.traits))]
        if not free and super()._offered(group, providers):
            raise PlacementDiffers
        return dict.fromkeys(free, "")

    def _needs_a_pool(self, group: profiles.Group, too_small: Sequence[ListedProvider]) -> bool:
        """The commonest of them speaks for all."""
        if not too_small:
            return False
        cyborg, placement = self._survey.cyborg, self._survey.placement
        host = Allocations(placement).host_of(max(too_small, key=lambda one: one.stands_for).uuid)
        return bool(Reporter(Survey(cyborg, placement, [host])).reports([group])[0].advice)
