"""Sphinx's settings. `tox -e docs` builds the manual into doc/build/html."""

import runpy
from importlib import metadata
from pathlib import Path

from cyborg.api import versions
from cyborg.api.controllers.root import ROUTES
from cyborg.api.openapi import document

project = "Cyborg"
release = metadata.version("cyborg-accel")
extensions = ["myst_parser", "oslo_config.sphinxext", "oslo_policy.sphinxext"]
exclude_patterns = ["build", "contributor/example-driver"]
myst_heading_anchors = 3
highlight_language = "none"
html_theme = "furo"
html_show_copyright = False


def _write_api_reference(doc: Path) -> None:
    """reference/api.md includes it."""
    markdown = runpy.run_path(str(doc / "api_reference.py"))["markdown"]
    (doc / "build").mkdir(exist_ok=True)
    (doc / "build/api.md").write_text(markdown(document.build(ROUTES, versions.MAXIMUM, "/")))


_write_api_reference(Path(__file__).parent)
