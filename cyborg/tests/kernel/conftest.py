"""The API, the conductor and Placement run here, where Python is fast; only the agent is in the guest."""

import fcntl
from contextlib import ExitStack, closing

import pytest

pytest.register_assert_rewrite("cyborg.tests.kernel.lab")

from cyborg.tests.kernel.inside import pci_sim  # noqa: E402
from cyborg.tests.kernel.lab.compute_host import STATE_DISK, ComputeHost  # noqa: E402
from cyborg.tests.kernel.lab.guest import Guest  # noqa: E402
from cyborg.tests.kernel.lab.image import CACHE, Image  # noqa: E402
from cyborg.tests.support.servers import RabbitMQ  # noqa: E402
from cyborg.tests.support.site import Site  # noqa: E402


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each of the two guests gets a process, so that they run side by side and neither boots twice."""
    for item in items:
        for fixture in {"bare_guest", "shared_host"}.intersection(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(fixture))


@pytest.fixture(scope="session")
def image():
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return Image()


@pytest.fixture(scope="session")
def bare_guest(image, tmp_path_factory):
    with Guest(image, tmp_path_factory.mktemp("guest")) as guest:
        yield guest


@pytest.fixture
def guest(bare_guest):
    """A guest with no agent, and without pci-sim loaded."""
    yield bare_guest
    bare_guest.shell(f"'{bare_guest.image.pci_sim}/unload'")
    bare_guest.check_kernel()


@pytest.fixture(scope="session")
def shared_host(image, tmp_path_factory, database_url, placement_url):
    with ExitStack() as stack:
        broker = RabbitMQ(tmp_path_factory.mktemp("rabbitmq"))
        host = ComputeHost(image, tmp_path_factory.mktemp("host"), broker)
        stack.callback(broker.close)
        broker.launch()
        stack.callback(host.power_off)
        host.power_on()
        host.start_agent()
        broker.start()
        host.site = site = Site(tmp_path_factory.mktemp("site"), database_url, placement_url, broker.url())
        stack.enter_context(closing(site)).run()
        site.admin.profile("pci", {"resources:CUSTOM_PCI": "1"})
        site.admin.profile("mdev", {"resources:CUSTOM_MDEV_PCI_SIM_MDEV_SMALL": "1"})
        host.wait(lambda: host.device(STATE_DISK), "the agent's first report")
        yield host


@pytest.fixture
def host(shared_host):
    """A boot takes long, so tests share one host, each with cards at addresses of its own."""
    logged = len(shared_host.log())
    yield shared_host
    # pytest shows this if the test failed.
    print(shared_host.log()[logged:])
    shared_host.guest.call(pci_sim.unplug_all)
    assert "Traceback" not in shared_host.log()[logged:]
    shared_host.guest.check_kernel()
