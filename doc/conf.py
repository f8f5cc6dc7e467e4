"""Sphinx's settings. `tox -e docs` builds the manual into doc/build/html."""

import runpy
from importlib import metadata
from pathlib import Path

from cyborg.api import versions
from cyborg.api.controllers.root import ROUTES
from cyborg.api.openapi import document
from cyborg.objects import releases

project = "Cyborg"
release = metadata.version("cyborg-accel")
extensions = ["myst_parser", "oslo_config.sphinxext", "oslo_policy.sphinxext"]
exclude_patterns = ["build", "contributor/example-driver"]
myst_heading_anchors = 3
highlight_language = "none"
html_theme = "furo"
html_show_copyright = False


def _write_generated_parts(doc: Path) -> None:
    """reference/api.md and install/release-notes.md include them."""
    api, notes = (
        runpy.run_path(str(doc / name))["markdown"] for name in ("api_reference.py", "release_notes.py")
    )
    (doc / "build").mkdir(exist_ok=True)
    (doc / "build/api.md").write_text(api(document.build(ROUTES, versions.MAXIMUM, "/")))
    (doc / "build/release-notes.md").write_text(notes(doc.with_name("releasenotes"), releases.CURRENT.number))


_write_generated_parts(Path(__file__).absolute().parent)
