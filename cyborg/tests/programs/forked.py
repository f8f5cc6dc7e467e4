"""Runs a program that ends by itself, in a fork of a process that has done the slow imports."""

import multiprocessing
import os
import pkgutil
import sys
from importlib import metadata
from subprocess import CompletedProcess

from cyborg.cmd import subcommands
from cyborg.tests.support.programs import environment
from cyborg.tests.support.waiting import TIMEOUT

_CONTEXT = multiprocessing.get_context("forkserver")
_PROGRAMS = [f"cyborg.cmd.{name}" for name in ("agent", "api", "conductor", "dbsync", "manage", "status")]
_SUBCOMMANDS = [one.name for one in pkgutil.iter_modules(subcommands.__path__, f"{subcommands.__name__}.")]
_CONTEXT.set_forkserver_preload(["pytest", __name__, *_PROGRAMS, *_SUBCOMMANDS, "cyborg.local.embedded"])


def _become(directory, variables, command, prepare):
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(variables)
    for descriptor, name in enumerate(("stdout", "stderr"), 1):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    sys.argv = command
    if prepare:
        prepare()
    metadata.distribution("cyborg-accel").entry_points[command[0]].load()()


def run(directory, *command, prepare=None):
    """`prepare` is called in the program's process, before the program."""
    command = list(map(str, command))
    process = _CONTEXT.Process(target=_become, args=(directory, environment(directory), command, prepare))
    process.start()
    process.join(TIMEOUT)
    process.kill()
    process.join()
    stdout, stderr = ((directory / name).read_text() for name in ("stdout", "stderr"))
    assert "Traceback" not in stderr, stderr
    return CompletedProcess(command, process.exitcode, stdout, stderr)


def output(directory, *command):
    result = run(directory, *command)
    assert result.returncode == 0, result
    return result.stdout


def refusal(directory, *command):
    """What a program says when it refuses to go on."""
    result = run(directory, *command)
    assert result.returncode > 0, result
    return result.stderr
