"""The names that Keystone and Nova have for what Cyborg knows by id. Without one, a page shows the id."""

import logging
from functools import cached_property
from typing import Any

from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html
from django.utils.translation import gettext as _
from openstack_dashboard.api import base, keystone, nova

LOG = logging.getLogger(__name__)


class Names:
    """Each service is asked once at most, and only if one of its names is needed."""

    def __init__(self, request: HttpRequest, *, is_admin: bool, **server_search: object) -> None:
        """`server_search` has Nova's filters. Without any, Nova is not asked: it has too many servers."""
        self._request = request
        self._is_admin = is_admin
        self._server_search = server_search

    def project(self, project_id: str | None) -> str:
        return self.projects.get(project_id, project_id) if project_id else _("No project")

    def consumer(self, uuid: str, *, standalone: bool | None, claim_name: str | None = None) -> Any:
        """As HTML. `standalone` is None where Cyborg does not say which it is."""
        if standalone is None and uuid not in self._servers:
            return format_html('<span class="cy-id">{}</span>', uuid)
        if standalone:
            return format_html('<span title="{}">{}</span>', uuid, _("Claim %s") % (claim_name or uuid[:8]))
        name = self._servers.get(uuid) or _("Server %s") % uuid[:8]
        if not self._has_nova:
            return format_html('<span title="{}">{}</span>', uuid, name)
        page = f"horizon:{'admin' if self._is_admin else 'project'}:instances:detail"
        return format_html('<a href="{}" title="{}">{}</a>', reverse(page, args=[uuid]), uuid, name)

    @cached_property
    def projects(self) -> dict[str, str]:
        user = self._request.user
        own = {user.project_id: user.project_name}
        try:
            listed = keystone.tenant_list(self._request)[0] if self._is_admin else []
        except Exception as error:
            LOG.warning("Keystone did not list the projects: %s", error)
            return own
        return {**own, **{one.id: one.name for one in listed}}

    @cached_property
    def _has_nova(self) -> bool:
        return bool(base.is_service_enabled(self._request, "compute"))

    @cached_property
    def _servers(self) -> dict[str, str]:
        if not (self._server_search and self._has_nova):
            return {}
        try:
            servers, _has_more = nova.server_list(self._request, dict(self._server_search), detailed=False)
        except Exception as error:
            LOG.warning("Nova did not list the servers: %s", error)
            return {}
        return {one.id: one.name for one in servers}
