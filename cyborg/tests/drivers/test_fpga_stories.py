"""FPGAs from the API to the card and back."""

import pytest

from cyborg.sim import bitstreams
from cyborg.sim.hardware.fpga.intel import FACTORY_FUNCTION, INTERFACE
from cyborg.tests.drivers.fpga_cards import FPGA, VF, arria10, history, running
from cyborg.tests.support.clients import address_of, new_uuid
from cyborg.tests.support.glance import put_in_directory

GZIP, SECRET, BLANK = (f"{digit * 8}-0000-4000-8000-000000000000" for digit in "abc")


def function_trait(function, vendor="INTEL"):
    return f"CUSTOM_FPGA_FUNCTION_ID_{vendor}_{function.replace('-', '').upper()}"


@pytest.fixture
def site(make_site, tmp_path):
    return make_site(bitstreams={"directory": tmp_path})


def hold(site, node, address, **group):
    name = f"profile-{new_uuid()}"
    site.admin.profile(name, {"resources:FPGA": "1", **group})
    requests = site.nova.create(name)
    site.nova.bind(requests, node.name, node.provider(address))
    site.settle()
    assert {site.admin.request(one)["state"] for one in requests} == {"Bound"}
    return requests


def release(site, requests):
    site.nova.delete(*requests)
    site.settle()


@pytest.mark.parametrize(("layout", "handed"), [({}, FPGA), ({"num_vfs": 1}, VF)])
def test_a_card_is_programmed_at_bind_and_a_private_image_does_not_outlast_its_tenant(
    site, tmp_path, layout, handed
):
    properties = {"accel:function_id": GZIP, "region_uuid": INTERFACE, "accel:functionality": "Storage"}
    gzip = put_in_directory(tmp_path, bitstreams.gbs(GZIP), properties)
    secret = put_in_directory(tmp_path, bitstreams.gbs(SECRET), project="blue")
    blank = put_in_directory(tmp_path, bitstreams.gbs(BLANK))
    spec = {"address": FPGA, "default_bitstream": blank, **layout}
    node = site.node(cards=[arria10()], drivers="intel_fpga_driver", intel_fpga_driver={"device_spec": spec})
    provider = node.provider(FPGA)
    lasting = {
        "OWNER_CYBORG",
        "CUSTOM_PROGRAMMABLE",
        "CUSTOM_FPGA_INTEL",
        "CUSTOM_FPGA_INTEL_PAC_ARRIA10",
        f"CUSTOM_FPGA_REGION_INTEL_{INTERFACE.replace('-', '').upper()}",
    }
    assert site.placement.traits(provider) == {*lasting, function_trait(FACTORY_FUNCTION)}

    held = hold(site, node, FPGA, **{"accel:function_id": GZIP})
    assert (address_of(site.admin.request(held[0])), node.driver(handed)) == (handed, "vfio-pci")
    assert site.placement.traits(provider) == {*lasting, function_trait(GZIP), "CUSTOM_FPGA_STORAGE"}
    assert (running(node), site.admin.deployables()[0]["bitstream_id"]) == (GZIP, gzip)
    release(site, held)
    release(site, hold(site, node, FPGA, **{"accel:bitstream_id": gzip}))
    assert history(node) == ["load"]

    held = hold(site, node, FPGA, **{"accel:bitstream_id": secret})
    with node.tenant(handed, "data"):
        release(site, held)
        assert (running(node), site.placement.capacity(provider)) == (SECRET, (1, 1))
    site.settle()
    assert (running(node), node.memory(handed), site.placement.capacity(provider)) == (BLANK, None, (1, 0))
    assert site.placement.traits(provider) == {*lasting, function_trait(BLANK)}
