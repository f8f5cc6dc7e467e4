import pytest

from cyborg.tests.support.shell import Openstack


@pytest.fixture
def openstack(site):
    return Openstack.through_keystone(site)
