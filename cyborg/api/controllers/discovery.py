"""The version documents, which need no token."""

from cyborg.api import versions


def _describe(version_id: str, href: str, maximum: versions.Version) -> dict[str, object]:
    return {
        "id": version_id,
        "status": "CURRENT",
        "min_version": str(versions.MINIMUM),
        "max_version": str(maximum),
        "links": [{"rel": "self", "href": href}],
    }


def root(url: str, maximum: versions.Version) -> dict[str, object]:
    version = _describe("v2", f"{url}/v2", maximum)
    return {
        "name": "OpenStack Cyborg API",
        "description": "Manages a cloud's accelerators.",
        "versions": [version],
        "default_version": version,
    }


def version_two(url: str, maximum: versions.Version) -> dict[str, object]:
    return _describe("v2.0", f"{url}/v2/", maximum)
