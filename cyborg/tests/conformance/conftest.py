"""CYBORG_TEST_RIG names the class of another rig, as MODULE:CLASS."""

import os
import pkgutil

import pytest

from cyborg.tests.conformance.bench import Bench


@pytest.fixture
def rig(tmp_path):
    name = os.environ.get("CYBORG_TEST_RIG", "cyborg.tests.conformance.simulated_rig:SimulatedRig")
    rig = pkgutil.resolve_name(name)(tmp_path / "rig")
    yield rig
    rig.close()


@pytest.fixture
def bench(rig, tmp_path):
    bench = Bench(rig.kernel, tmp_path / "agent")
    yield bench
    bench.stop()
