"""The sdist, the wheel and the git URL of the working tree, and pip to install them."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]
UV = Path(sys.executable).with_name("uv")


def run(*command, cwd, **variables):
    result = subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def sources(below="."):
    """The working tree's files, whether committed or not."""
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", below, cwd=ROOT)
    return [name for name in listed.split("\0") if (ROOT / name).is_file()]


def new_venv(python, directory):
    """It has the pip that comes with that Python, which is what a user gets."""
    run(python, "-m", "venv", "venv", cwd=directory)
    return directory / "venv"


class Forms:
    """Each method builds one, and returns its URL. uv builds them, since only their installation is pip's."""

    def __init__(self, directory, project="."):
        self._directory, self._project = directory, project

    def plain_tree(self, name="plain"):
        for source in sources(self._project):
            (self._directory / name / source).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / source, self._directory / name / source)
        return self._directory / name

    def sdist(self):
        """From a tree without .git."""
        return self._build("--sdist", self.plain_tree(), "*.tar.gz")

    def wheel(self):
        """From a clone of depth 1."""
        run("git", "clone", "--depth=1", self._repository("origin").as_uri(), "shallow", cwd=self._directory)
        return self._build("--wheel", self._directory / "shallow", "*.whl")

    def git(self):
        subdirectory = "" if self._project == "." else f"#subdirectory={self._project}"
        # pip 23.0 takes no `NAME @ URL` whose URL lacks a host.
        return f"git+file://localhost{self._repository('repository')}{subdirectory}"

    def _repository(self, name):
        tree = self.plain_tree(name)
        identity = ("-c", "user.name=Test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false")
        run("git", "init", cwd=tree)
        run("git", "add", ".", cwd=tree)
        for message in ("The first commit", "A commit that a shallow clone has alone"):
            run("git", *identity, "commit", "--allow-empty", "-m", message, cwd=tree)
        return tree

    def _build(self, option, tree, pattern):
        places = ("--python", sys.executable, "--out-dir", self._directory)
        run(UV, "build", option, *places, cwd=tree / self._project)
        (built,) = self._directory.glob(pattern)
        # pip keeps the wheel that it has built from an sdist by its URL, and an earlier run had this path.
        return f"{built.as_uri()}#sha256={hashlib.sha256(built.read_bytes()).hexdigest()}"


def install_plugin(venv, url, target):
    """Nova or Horizon then finds it on PYTHONPATH, ahead of the editable copy in its own environment."""
    run(venv / "bin/pip", "install", "--no-deps", "--no-compile", "--target", target, url, cwd=venv)
    return target


def installed_wheel(plugin, directory):
    """The directory into which pip has installed it."""
    wheel = Forms(directory, f"plugins/{plugin}").wheel()
    return install_plugin(new_venv(sys.executable, directory), wheel, directory / "installed")
