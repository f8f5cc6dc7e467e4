"""Bitstreams from a directory: each file X is described by a side file X.yaml."""

import functools
import logging
import stat
from collections import Counter
from collections.abc import Collection, Generator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

import yaml
from pydantic import Field

from cyborg.bitstreams.source import FUNCTION_PROPERTY, MIB, SourceImage
from cyborg.common.serialisation import closed, from_strings
from cyborg.objects.bitstreams import fit_name
from cyborg.objects.errors import Invalid, NotFound, Unavailable
from cyborg.objects.names import as_uuid

LOG = logging.getLogger(__name__)
_SUFFIX = ".yaml"
_MAX_SIDE_FILE = 65536

_Name = Annotated[str, Field(min_length=1, max_length=255)]


@closed
@dataclass(frozen=True, slots=True)
class _SideFile:
    """Closed, since a misspelt `project` would make the image public."""

    uuid: str
    name: _Name | None = None
    project: _Name | None = None
    sha256: str | None = None
    sha512: str | None = None
    properties: dict[str, str] = field(default_factory=dict)


class Directory:
    """As one project sees it, or all of it. It is read at each use, so that files can come and go."""

    def __init__(self, path: str, project: str | None = None) -> None:
        self._path = Path(path)
        self._project = project

    def entry(self, uuid: str) -> SourceImage:
        return self._find(uuid)[1]

    def entries(self, marker: str | None) -> list[SourceImage]:
        entries = [entry for _, entry in self._visible()]
        if marker is None:
            return entries
        if all(entry.uuid != marker for entry in entries):
            raise Invalid(f"The marker {marker} was not found.")
        return [entry for entry in entries if entry.uuid > marker]

    def trusted(self, function_id: str, owners: Collection[str]) -> list[SourceImage]:
        return [
            entry
            for entry in self.entries(None)
            if (entry.public or entry.owner in owners)
            and fit_name(entry.properties.get(FUNCTION_PROPERTY, "")) == fit_name(function_id)
        ]

    def read(self, uuid: str) -> Generator[bytes, None, None]:
        path, entry = self._find(uuid)
        if entry.problem:
            raise Invalid(f"The image {uuid} cannot be used: {entry.problem}.")
        try:
            with path.open("rb") as file:
                yield from iter(lambda: file.read(MIB), b"")
        except OSError as error:
            raise Unavailable(f"The file of the image {uuid} cannot be read: {error.strerror}.") from None

    def _find(self, uuid: str) -> tuple[Path, SourceImage]:
        for path, entry in self._visible():
            if entry.uuid == uuid:
                return path, entry
        raise NotFound(f"There is no image {uuid} in [bitstreams] directory, or it is another project's.")

    def _visible(self) -> list[tuple[Path, SourceImage]]:
        try:
            side_files = [path for path in self._path.iterdir() if path.suffix == _SUFFIX]
        except OSError as error:
            raise Unavailable(f"[bitstreams] directory cannot be read: {error.strerror}.") from None
        found = [(path.with_suffix(""), entry) for path in side_files if (entry := _entry(path))]
        uses = Counter(entry.uuid for _, entry in found)
        return [
            (path, entry if uses[entry.uuid] == 1 else replace(entry, problem="two side files give its uuid"))
            for path, entry in sorted(found, key=lambda pair: pair[1].uuid)
            if entry.public or self._project in (None, entry.owner)
        ]


def _entry(side_file: Path) -> SourceImage | None:
    try:
        _size_of(side_file)
        with side_file.open("rb") as file:
            entry = _parse(side_file, file.read(_MAX_SIDE_FILE + 1))
    except OSError as error:
        LOG.warning("%r is left out: %s.", str(side_file), error.strerror)
        return None
    if entry is None or entry.problem:
        return entry
    try:
        return replace(entry, size=_size_of(side_file.with_suffix("")))
    except OSError as error:
        return replace(entry, problem=f"its file cannot be read: {error.strerror}")


def _size_of(path: Path) -> int:
    found = path.stat()
    # Opening a pipe would never return.
    if not stat.S_ISREG(found.st_mode):
        raise OSError(0, "Not a regular file")
    return found.st_size


@functools.lru_cache(maxsize=4096)
def _parse(path: Path, content: bytes) -> SourceImage | None:
    """Cached, which also logs a mistake only once."""
    document = None
    try:
        if len(content) > _MAX_SIDE_FILE:
            raise ValueError(f"it is longer than {_MAX_SIDE_FILE} bytes")
        # This loader keeps every value as text: a board may be called 3000, and a function 1e3.
        document = yaml.load(content, yaml.BaseLoader)
        side = from_strings(document, _SideFile)
        if (uuid := as_uuid(side.uuid)) is None:
            raise ValueError("its uuid is not a UUID")
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        reason = " ".join(str(error).split())[:300]
        LOG.warning("%r is left out: %s", str(path), reason)
        if not isinstance(document, dict) or (uuid := as_uuid(document.get("uuid"))) is None:
            return None
        # Whose it is cannot be told, so only admins learn why it is of no use.
        return SourceImage(
            uuid, path.stem, None, False, 0, None, None, {}, f"its side file is wrong: {reason}"
        )
    return SourceImage(
        uuid=uuid,
        name=side.name or path.stem,
        owner=side.project,
        public=side.project is None,
        size=0,
        hash_algorithm="sha512" if side.sha512 else "sha256",
        hash=side.sha512 or side.sha256,
        properties=side.properties,
        problem=None,
    )
