"""CYBORG_TEST_RIG names the class of another rig, as MODULE:CLASS."""

import os
import pkgutil

import pytest

from cyborg.tests.conformance.bench import Bench

RIG = pkgutil.resolve_name(
    os.environ.get("CYBORG_TEST_RIG", "cyborg.tests.conformance.simulated_rig:SimulatedRig")
)


@pytest.fixture
def rig(tmp_path):
    rig = RIG(tmp_path / "rig")
    yield rig
    rig.close()


@pytest.fixture
def bench(rig, tmp_path):
    bench = Bench(rig.kernel, tmp_path / "agent")
    yield bench
    bench.stop()
