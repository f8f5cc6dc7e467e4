"""Glance as a source of bitstreams: for the API's callers, and for an agent's own account."""

from collections.abc import Collection, Generator, Iterator
from typing import Any

import requests
import urllib3.exceptions
from keystoneauth1 import access, loading, noauth, service_token
from keystoneauth1 import exceptions as keystoneauth_errors
from keystoneauth1.identity.access import AccessInfoPlugin
from keystoneauth1.identity.base import BaseIdentityPlugin
from keystoneauth1.plugin import BaseAuthPlugin
from oslo_config import cfg

from cyborg.bitstreams.source import FUNCTION_PROPERTY, MIB, NoSource, SourceImage, describes_a_bitstream
from cyborg.objects.errors import ConfigError, Invalid, NotFound, Unavailable
from cyborg.objects.names import as_uuid
from cyborg.openstack.service import Service, load_auth

_PAGE_SIZE = 1000
_MAX_PAGES = 100


class Glance:
    """As one account sees it. `unseen` and `refused` end the errors for a hidden image and a bad token."""

    def __init__(self, service: Service, auth: BaseAuthPlugin, *, unseen: str, refused: str) -> None:
        self._service = service
        self._auth = auth
        self._unseen = unseen
        self._refused = refused

    def entry(self, uuid: str) -> SourceImage:
        response = self._get(f"/images/{uuid}")
        if response.status_code in (403, 404):
            raise self._not_found(uuid)
        return _entry(_document(response))

    def entries(self, marker: str | None) -> Iterator[SourceImage]:
        # Glance cannot filter by the presence of a property.
        return filter(describes_a_bitstream, self._list({}, marker))

    def trusted(self, function_id: str, owners: Collection[str]) -> list[SourceImage]:
        # Glance compares text, while cards and images write the same id with dashes or without.
        uuid = as_uuid(function_id) or function_id
        spellings = {function_id, uuid, uuid.replace("-", "")} if as_uuid(uuid) else {function_id}
        scopes = [{"owner": owner, "visibility": "all", "member_status": "all"} for owner in owners]
        found = {
            entry.uuid: entry
            for scope in scopes or [{"visibility": "public"}]
            for spelling in spellings
            for entry in self._list({**scope, FUNCTION_PROPERTY: spelling})
            if (entry.owner in owners if owners else entry.public)
        }
        return [found[uuid] for uuid in sorted(found)]

    def read(self, uuid: str) -> Generator[bytes, None, None]:
        headers = {"Accept": "application/octet-stream", "Accept-Encoding": "identity"}
        with self._get(f"/images/{uuid}/file", stream=True, headers=headers) as response:
            if response.status_code == 404:
                raise self._not_found(uuid)
            if response.status_code != 200:
                problem = self.entry(uuid).problem or f"Glance answered {response.status_code} for its data"
                raise Invalid(f"The image {uuid} cannot be downloaded: {problem}.")
            try:
                # Unlike iter_content, this returns whatever has come, so a trickle cannot outlast a deadline.
                yield from iter(lambda: response.raw.read1(MIB), b"")
            except (urllib3.exceptions.HTTPError, OSError) as error:
                raise Unavailable(f"Glance broke off the download of the image {uuid}.") from error

    def _not_found(self, uuid: str) -> NotFound:
        return NotFound(f"There is no image {uuid} in Glance, or {self._unseen.replace('IMAGE', uuid)}.")

    def _list(self, filters: dict[str, str], marker: str | None = None) -> Iterator[SourceImage]:
        for _ in range(_MAX_PAGES):
            query = {**filters, "limit": _PAGE_SIZE, "marker": marker, "sort": "created_at:asc,id:asc"}
            response = self._get("/images", params=query)
            if marker and response.status_code in (400, 403):
                raise Invalid(f"The marker {marker} was not found.")
            if response.status_code == 403:
                return
            page = _document(response)
            entries = [_entry(image) for image in page.get("images", [])]
            yield from entries
            if not (entries and page.get("next")):
                return
            marker = entries[-1].uuid
        raise Unavailable(f"Glance's list of images did not end within {_MAX_PAGES} pages.")

    def _get(self, path: str, **options: Any) -> requests.Response:
        response = self._service.send("GET", path, auth=self._auth, **options)
        if response.status_code == 401:
            response.close()
            raise Unavailable(f"Glance does not accept {self._refused}.")
        return response


class CallersGlance:
    """Makes each caller's own view, on connections that all of them share."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf
        self._services: dict[str, Service] = {}
        self._service_auth = None
        if conf.service_user.send_service_user_token:
            self._service_auth = _ServiceUser(conf)

    def seen_by(self, token: access.AccessInfo) -> Glance:
        url = self._endpoint(token)
        if url not in self._services:
            self._services[url] = Service(self._conf, "glance", "image", auth=noauth.NoAuth(endpoint=url))
        auth: BaseAuthPlugin = AccessInfoPlugin(auth_ref=token)
        refused = "the caller's token. If it has expired, [service_user] send_service_user_token helps"
        if self._service_auth:
            auth = service_token.ServiceTokenAuthWrapper(auth, self._service_auth)
            refused = "the caller's token together with that of [service_user]"
        return Glance(self._services[url], auth, unseen="it is another project's", refused=refused)

    def _endpoint(self, token: access.AccessInfo) -> str:
        options = self._conf.glance
        if not options.endpoint_override and not token.has_service_catalog():
            raise Unavailable(
                "Glance cannot be found, since the caller's token was validated without its catalog. Set "
                "[keystone_authtoken] include_service_catalog = true, here and in each service that shares "
                "the token cache, or set [glance] endpoint_override."
            )
        try:
            url = options.endpoint_override or token.service_catalog.url_for(
                service_type=options.service_type,
                interface=options.valid_interfaces,
                region_name=options.region_name,
                service_name=options.service_name,
            )
        except keystoneauth_errors.CatalogException:
            raise NoSource(
                "This cloud has no bitstreams: its catalog has no Glance, and neither [bitstreams] directory "
                "nor [glance] endpoint_override is set."
            ) from None
        return str(url)


class _ServiceUser(BaseAuthPlugin):
    """Logs in under its own section's TLS options and timeout, not under Glance's."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__()
        if (auth := load_auth(conf, "service_user")) is None:
            raise ConfigError.about("[service_user] auth_type", "it must be set for send_service_user_token.")
        self._session = loading.load_session_from_conf_options(conf, "service_user", auth=auth)

    def get_token(self, session: object) -> str | None:
        try:
            return self._session.get_token()
        except (keystoneauth_errors.ClientException, OSError) as error:
            raise Unavailable("The account of [service_user] cannot log in.") from error

    def invalidate(self) -> bool:
        return self._session.invalidate()


class OwnGlance:
    """The view of the account in [glance]."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        if (auth := load_auth(conf, "glance")) is None:
            raise NoSource(
                "There is no source of bitstreams: set [glance] auth_type or [bitstreams] directory."
            )
        if not isinstance(auth, BaseIdentityPlugin | noauth.NoAuth):
            raise ConfigError.about("[glance] auth_type", "it must be one that logs in to Keystone, or none.")
        self._auth = auth
        self._service = Service(conf, "glance", "image", auth=auth)

    def view(self) -> Glance:
        """For one use, since the account's roles can change."""
        unseen = "it is not public"
        if isinstance(self._auth, BaseIdentityPlugin):
            try:
                login = self._auth.get_access(self._service.session)
            except (keystoneauth_errors.ClientException, OSError) as error:
                raise Unavailable("The account of [glance] cannot log in.") from error
            if "admin" in map(str.lower, login.role_names or []):
                # So that taking the role away has effect at once.
                self._auth.invalidate()
                raise ConfigError(
                    "The account of [glance] has the admin role, with which a compute host could read and "
                    "change every project's images. Give it only the member role."
                )
            unseen = (
                "it is not shared with the project that downloads bitstreams. Share it: openstack image set "
                f"--shared IMAGE; openstack image add project IMAGE {login.project_id}"
            )
        return Glance(self._service, self._auth, unseen=unseen, refused="the account of [glance]")


def _document(response: requests.Response) -> dict[str, Any]:
    try:
        document = response.json()
    except ValueError:
        document = None
    if response.status_code != 200 or not isinstance(document, dict):
        raise Unavailable(f"Glance gave an answer that makes no sense, with status {response.status_code}.")
    return document


def _entry(image: dict[str, Any]) -> SourceImage:
    if (uuid := as_uuid(image.get("id"))) is None:
        raise Unavailable("Glance described an image without an id.")
    status = image.get("status")
    return SourceImage(
        uuid=uuid,
        name=image.get("name") or "",
        owner=image.get("owner"),
        public=image.get("visibility") == "public",
        size=image.get("size") or 0,
        hash_algorithm=image.get("os_hash_algo"),
        hash=image.get("os_hash_value"),
        properties={name: value for name, value in image.items() if isinstance(value, str)},
        problem=None if status == "active" else f"it is {status}, not active",
    )
