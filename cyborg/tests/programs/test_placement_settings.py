"""What cyborg-manage audit says of real Placements that lack one setting or another."""

from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest
import webob

from cyborg.local.placement_child import PlacementChild
from cyborg.manage.auditing import placement_settings
from cyborg.tests.support.audits import audit
from cyborg.tests.support.clients import new_uuid
from cyborg.tests.support.site import Site, gpu

pytestmark = pytest.mark.slow
CARDS = [f"0000:0{number}:00.0" for number in range(1, 9)]
# The environment wins over placement.conf.
RIGHT = {
    "OS_PLACEMENT__MAX_ALLOCATION_CANDIDATES": "1000",
    "OS_PLACEMENT__ALLOCATION_CANDIDATES_GENERATION_STRATEGY": "breadth-first",
    "OS_WORKAROUNDS__OPTIMIZE_FOR_WIDE_PROVIDER_TREES": "true",
}


@pytest.mark.parametrize(
    ("name", "default"), [(None, None), *zip(RIGHT, ("-1", "depth-first", "false"), strict=True)]
)
def test_each_missing_setting_is_named(tmp_path, database_url, monkeypatch, name, default):
    for variable, value in RIGHT.items():
        monkeypatch.setenv(variable, default if variable == name else value)
    others = set(psutil.Process().children())
    placement = PlacementChild(tmp_path / "placement", 0, durable=False)
    (process,) = set(psutil.Process().children()) - others
    # Pruning shows only in Placement's work, and the wall clock also counts what else the machine does.
    monkeypatch.setattr(
        placement_settings, "time", SimpleNamespace(monotonic=lambda: process.cpu_times().user)
    )
    try:
        with closing(Site(tmp_path, database_url, placement.url)) as site:
            for host in ("cn1", "cn2"):
                site.node(host, map(gpu, CARDS))
            writes, result = site.placement_proxy.writes(), audit(site)
            assert (result.exit_code, site.placement_proxy.writes()) == (0, writes)
    finally:
        placement.stop()
    assert len(result.warnings) == bool(name), result.warnings
    assert (f"{name.partition('__')[2].lower()} = " if name else "Nothing differs") in result.as_text()


def test_it_says_when_it_cannot_tell(site):
    node = site.node(cards=map(gpu, CARDS))
    site.placement.allocate(new_uuid(), node.provider(CARDS[0]), CUSTOM_PCI=1)
    assert "Warning: Placement's settings were not checked, since no host has 8" in audit(site).as_text()


def test_a_question_that_is_too_much_for_placement_is_a_warning_too(site):
    site.node(cards=map(gpu, CARDS))
    forward = site.placement_proxy.answer
    site.placement_proxy.answer = lambda request: (
        webob.Response(status=504) if request.path == "/allocation_candidates" else forward(request)
    )
    result = audit(site)
    (warning,) = result.warnings
    assert (result.exit_code, "did not answer" in warning, "max_allocation_candidates" in warning) == (
        0,
        True,
        True,
    )
