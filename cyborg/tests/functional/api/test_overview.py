"""/hosts and /capacity, from microversion 2.7."""

import pytest

from cyborg.tests.functional.api.wire import refused
from cyborg.tests.functional.test_cost import recording
from cyborg.tests.support.clients import new_uuid
from cyborg.tests.support.site import GPU, OTHER_GPU, gpu
from cyborg.tests.support.stories import hold

pytestmark = pytest.mark.database


def holders(api):
    (host,) = api.get("/hosts", device_state="allocated")["hosts"]
    (device,) = host["devices"]
    (deployable,) = device["deployables"]
    assert (host["name"], device["address"], deployable["stock"]["held"]) == ("cn1", GPU, 1)
    return [(one["instance_uuid"], one["standalone"]) for one in deployable["holders"]]


def test_hosts_and_capacity_take_as_many_statements_for_more_hosts_and_hide_others_holders(site, node):
    hold(site, node, server=(server := new_uuid()))

    def statements():
        with recording(site) as recorded:
            for path in ("/hosts", "/hosts?limit=9&type=PCI", "/capacity"):
                site.admin.get(path)
        return len(recorded)

    for_one = statements()
    others = [
        site.node(name, [gpu(), gpu(OTHER_GPU)], drivers="pci_driver,fake_driver") for name in ("b", "c")
    ]
    assert statements() == for_one
    assert holders(site.admin) == holders(site.api("blue:manager", version="2.7")) == [(server, False)]
    assert holders(site.api("green:manager", version="2.7")) == []

    held, free = site.admin.get("/capacity", resource_class="CUSTOM_PCI")["capacity"]
    assert (held["providers"], held["stock"]["free"]) == ({node.provider(): f"cn1_{GPU}"}, 0)
    assert free["providers"].keys() == {one.provider(at) for one in others for at in (GPU, OTHER_GPU)}
    totals = {
        one["stock"]["resource_class"]: one["stock"]["total"]
        for one in site.admin.get("/capacity", hostname="b")["capacity"]
    }
    assert totals == {"CUSTOM_PCI": 1, "FPGA": 16}
    for path, status in (("/hosts", 404), ("/capacity", 404), ("/operations?sort_dir=desc", 400)):
        refused(site.api(version="2.6"), "GET", path, None, status, "2.7")
