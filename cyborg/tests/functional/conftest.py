import pytest

from cyborg.tests.support.site import gpu


@pytest.fixture
def node(site):
    """The host cn1 with one GPU, and the profile `gpu` that asks for it."""
    site.admin.profile("gpu", {"resources:CUSTOM_PCI": "1"})
    return site.node(cards=[gpu()])


@pytest.fixture
def fake_node(site):
    """The host cn1 with the fake driver, and the profile `fpga` that asks for one of its handles."""
    site.admin.profile("fpga", {"resources:FPGA": "1"})
    # An API's first read also looks for tables that wait to be imported, which no count should include.
    site.admin.devices()
    return site.fake_node()
