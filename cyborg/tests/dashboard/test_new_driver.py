"""A driver that the dashboard has never heard of."""

from cyborg.tests.dashboard.places import OVERVIEW, USAGE, host_page
from cyborg.tests.support import example_driver
from cyborg.tests.support.local import ANY_PORTS, Local
from cyborg.tests.support.waiting import eventually


def test_the_example_drivers_cards_pool_and_usage_are_shown(stack, admin, tmp_path, monkeypatch):
    example_driver.install(tmp_path, monkeypatch)
    with Local(tmp_path, "--simulate", example_driver.EXAMPLE / "rack.yaml", *ANY_PORTS) as local:
        local.read_greeting()
        local.api.profile("zip", {"resources:CUSTOM_ZIP": "3"})
        eventually(lambda: local.api.get("/capacity/fits")["fits"][0]["count"], "the pool")
        local.paste("openstack accelerator claim create zip")
        eventually(lambda: local.api.get("/usage/sums")["sums"], "a second of usage")
        with stack.relay.leading_to(local.api.url, local.token):
            admin.open(OVERVIEW)
            assert admin.texts(".cy-capacity h3") == ["ZIP 1 of 4 free"]
            admin.open(host_page(local.api, "cn1"))
            assert "cn1_pool_zip: 1 of 4 free" in admin.text()
            assert admin.texts(".cy-model") == ["ZIP ACME Z200"] * 2
            admin.open(USAGE)
            assert admin.texts(".cy-charts h3") == ["ZIP device-hours"]
