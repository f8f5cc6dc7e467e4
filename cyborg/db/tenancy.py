"""Which requests a caller may reach. Every read and write of a request goes through these."""

from typing import NamedTuple

import sqlalchemy as sa

from cyborg.db.models import BindFailure, Request
from cyborg.objects.commands import Caller


class Kind(NamedTuple):
    """Stands for every caller with these rights, in a statement that is built once and run with `values`."""

    is_admin: bool
    has_service_token: bool

    @property
    def project_id(self) -> sa.BindParameter[str]:
        return sa.bindparam("callers_project")


def kind_of(caller: Caller) -> Kind:
    return Kind(caller.is_admin, caller.has_service_token)


def values(caller: Caller, **others: object) -> dict[str, object]:
    return {"callers_project": caller.project_id, **others}


def visible_to(caller: Caller | Kind) -> sa.ColumnElement[bool]:
    return sa.true() if caller.is_admin else Request.project_id == caller.project_id


def failures_visible_to(caller: Caller) -> sa.ColumnElement[bool]:
    return sa.true() if caller.is_admin else BindFailure.project_id == caller.project_id


def of_instance(caller: Caller | Kind, instance_uuid: str | sa.BindParameter[str]) -> sa.ColumnElement[bool]:
    """A consumer's requests. Nova reaches all of a server's, whoever's token it carries now.

    After an admin has evacuated a tenant's server, its requests are in the admin's project.
    """
    reach = visible_to(caller) | Request.of_server if caller.has_service_token else visible_to(caller)
    return (Request.instance_uuid == instance_uuid) & reach
