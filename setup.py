import os
from pathlib import Path

import setuptools

# pbr takes the version from git or PKG-INFO; a plain copy of the tree has neither.
if not any((Path(__file__).parent / name).exists() for name in (".git", "PKG-INFO")):
    os.environ.setdefault("PBR_VERSION", "19.0.0.dev0")

setuptools.setup(setup_requires=["pbr>=6.1"], pbr=True)
