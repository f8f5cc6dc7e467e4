"""Ascend cards by their own driver, and all other AI accelerators by their class."""

from cyborg.sim.cards import Card
from cyborg.tests.support.site import GPU, OTHER_GPU
from cyborg.tests.support.stories import hold

ASCEND_310 = Card(GPU, "19e5:d100", "1200", driver="devdrv_device_driver")
ASCEND_910B = Card(OTHER_GPU, "19e5:d802", "1200", driver="devdrv_device_driver")
HUAWEI_NIC = Card("0000:18:00.0", "19e5:1822", "0200", driver="hinic")
LOOKALIKE = Card("0000:5e:00.0", "1da3:d100", "1200")


def providers(site):
    return {name.removeprefix("cn1_") for name in site.placement.providers()} - {"cn1"}


def test_enabling_the_ascend_driver_takes_the_310_and_a_device_spec_takes_others(site):
    node = site.node(cards=[ASCEND_310, ASCEND_910B, HUAWEI_NIC, LOOKALIKE], drivers="huawei_ascend_driver")
    assert providers(site) == {GPU}
    assert (site.admin.devices()[0]["type"], site.admin.deployables()[0]["driver_name"]) == (
        "AICHIP",
        "huawei",
    )
    node.start(huawei_ascend_driver={"device_spec": {"vendor_id": "19e5"}})
    site.settle()
    assert providers(site) == {GPU, OTHER_GPU}
    provider = node.provider(OTHER_GPU)
    assert list(site.placement.inventories(provider)) == ["CUSTOM_AICHIP"]
    assert site.placement.traits(provider) == {
        "OWNER_CYBORG",
        "CUSTOM_AICHIP_HUAWEI",
        "CUSTOM_AICHIP_HUAWEI_ASCEND_910B",
    }
    site.admin.profile("gpu", {"resources:CUSTOM_AICHIP": "1"})
    request = hold(site, node, OTHER_GPU)
    with node.tenant(OTHER_GPU, "weights"):
        site.nova.delete(request)
    site.settle()
    assert (node.memory(OTHER_GPU), site.placement.capacity(provider)) == (None, (1, 0))
