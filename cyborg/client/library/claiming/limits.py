"""A project's unified limits in Keystone, read as Nova reads them, and its usage in Placement."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property

from cyborg.client.library.rest import OverLimit, Rest
from cyborg.objects import profiles

_PREFIX = "class:"


class Limits:
    """Those on the classes of one profile. A class that has none is unlimited, as by default in Nova."""

    def __init__(self, placement: Rest, project_id: str | None, groups: Sequence[profiles.Group]) -> None:
        self._placement = placement
        self._project_id = project_id
        self._wanted = sum((Counter(profiles.allocation(group)) for group in groups), Counter[str]())

    def check(self, *, is_allocated: bool) -> None:
        """Racing claims can all pass before they are allocated, so each checks again afterwards."""
        if not self._limits:
            return
        usages = self._placement.call("GET", "/usages", project_id=str(self._project_id), consumer_type="all")
        for name, limit in self._limits.items():
            wanted = self._wanted[name]
            used = usages["usages"].get("all", {}).get(name, 0) - wanted * is_allocated
            if used + wanted > limit:
                raise OverLimit(
                    f"The project {self._project_id} has a limit of {limit} on {_PREFIX}{name}. It uses "
                    f"{used}, and the profile asks for {wanted}."
                )

    @cached_property
    def _limits(self) -> Mapping[str, int]:
        """Nova looks for them under its own service. A cloud without Nova keeps them under ours."""
        rest = self._placement
        if not (
            self._project_id and (service := rest.in_catalog("compute") or rest.in_catalog("accelerator"))
        ):
            return {}
        keystone, classes = rest.keystone(), {f"{_PREFIX}{name}": name for name in self._wanted}
        registered = keystone.call("GET", "/registered_limits", **service)["registered_limits"]
        limits = {one["resource_name"]: one["default_limit"] for one in registered}
        # Keystone takes a project's limit only for what is registered.
        if limits.keys() & classes:
            own = keystone.call("GET", "/limits", project_id=self._project_id, **service)["limits"]
            limits |= {one["resource_name"]: one["resource_limit"] for one in own}
        return {name: limits[key] for key, name in classes.items() if limits.get(key, -1) >= 0}
