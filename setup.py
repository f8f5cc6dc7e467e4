import configparser
import os
import subprocess
from pathlib import Path

import setuptools

ROOT = Path(__file__).parent


def git_succeeds(*arguments: str) -> bool:
    try:
        return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def pbr_knows_the_version() -> bool:
    """It fails in a plain copy of the tree, and says 0.0.0 in a clone of depth 1."""
    if (ROOT / "PKG-INFO").exists():
        return True
    return (ROOT / ".git").exists() and (
        git_succeeds("rev-parse", "--verify", "HEAD~1") or git_succeeds("describe", "--exact-match")
    )


if not pbr_knows_the_version():
    settings = configparser.ConfigParser()
    settings.read(ROOT / "setup.cfg")
    os.environ.setdefault("PBR_VERSION", f"{settings['metadata']['version']}.dev0")

setuptools.setup(
    setup_requires=["pbr>=6.1"],
    pbr=True,
    # Left to pbr, a wheel would have the tests, and without git neither migrations nor data.
    packages=setuptools.find_namespace_packages(
        include=["cyborg", "cyborg.*"], exclude=["cyborg.tests", "cyborg.tests.*", "*.__pycache__"]
    ),
    package_data={"": ["*.mako", "*.yaml", "py.typed"]},
    exclude_package_data={"cyborg": ["tests/*"]},
)
