"""A second Cyborg is installed by the guide's commands, and is then restored from a backup."""

import configparser
import re
import shlex
import subprocess
from contextlib import ExitStack

import pytest

from cyborg.sim.cards import Card
from cyborg.sim.host import SimulatedHost
from cyborg.tests.cloud.bare_machine import BareMachine
from cyborg.tests.cloud.cli import logged_in
from cyborg.tests.cloud.openstack import NETWORK
from cyborg.tests.cloud.processes import FOREIGN, foreign_program
from cyborg.tests.cloud.settings import PASSWORD
from cyborg.tests.manual.reader import ROOT, blocks, blocks_in, check_step, steps
from cyborg.tests.support.ports import LOOPBACK
from cyborg.tests.support.servers import MariaDB

GUIDE, BACKUP = "doc/install/install.md", "doc/install/backup.md"
# The guide's compute1. The cloud has one of that name already.
HOST = "compute3"


def sections(page):
    """The text below each of its main headings."""
    _, *parts = re.split("^## (.*)\n", (ROOT / page).read_text(), flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def options(text):
    parser = configparser.ConfigParser(strict=False, default_section="none")
    parser.read_string(text)
    return parser


class Operator:
    """Types what the pages show, with this cloud's names and addresses in place of theirs."""

    def __init__(self, cloud, cli, mariadb, controller, compute):
        self.cli, self.controller, self.compute = cli, controller, compute
        settings = cloud.settings
        self._rabbitmq = settings.rabbitmq
        self.own_words = {
            "https://controller:5000": settings.url("keystone"),
            "controller:11211": settings.address("memcached"),
            "controller:6666": settings.address("cyborg-api"),
            "controller:3306": f"{LOOPBACK}:{mariadb.port}",
            "controller:5672": f"{LOOPBACK}:{settings.rabbitmq.port}",
            "0.0.0.0": LOOPBACK,
            "compute1": HOST,
            "--user nova": "--user only-service",
            "CYBORG_PASS": PASSWORD,
            "IMAGE": cloud.openstack.image,
            "NETWORK": NETWORK,
        }

    def follow(self, text, machine):
        for language, block in re.findall(r"^```(console|ini)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            for theirs, ours in self.own_words.items():
                block = block.replace(theirs, ours)
            if language == "console":
                for command, shown in steps(block):
                    check_step(command, shown, lambda command: self._type(command, machine))
            elif (path := block.split()[1]).startswith("/etc/cyborg/"):
                machine.write(path, block)

    def _type(self, command, machine):
        match shlex.split(command):
            case "openstack", *_:
                return self.cli.run(command.removeprefix("openstack "))
            case "rabbitmqctl", *arguments:
                return self._rabbitmq.rabbitmqctl(*arguments)
        return machine.run(command)


def add_compute(cloud, stack):
    """Nova's, with one card and no Cyborg. Return its simulated machine."""
    home, compute = cloud.settings.directory / HOST, cloud.admin.compute
    home.mkdir()
    machine = SimulatedHost(home / "machine")
    machine.plug(Card("0000:3b:00.0", "1da3:1020", pci_class="1200", driver="habanalabs"))
    cloud.settings.write(HOST, {"DEFAULT": {"host": HOST, "state_path": home}})
    cloud.openstack.start_compute(HOST, foreign_program("services", "python"), FOREIGN / "nova_compute.py")
    cloud.openstack.register_computes(HOST)

    @stack.callback
    def remove():
        cloud.openstack.processes.pop(HOST).kill()
        (service,) = compute.get("/os-services", host=HOST)["services"]
        # After a failure it may have a server. Nova then keeps it, and must not send others there.
        compute.call("PUT", f"/os-services/{service['id']}", {"forced_down": True})
        compute.call("DELETE", f"/os-services/{service['id']}")
        assert cloud.admin.placement.get("/resource_providers", name=HOST)["resource_providers"] == []

    return machine


def take_our_api_away(cloud, stack):
    """The guide's API gets its port, since the catalog in the other services' tokens outlives the test."""
    keystone = cloud.admin.identity
    (ours,) = keystone.get("/services", type="accelerator")["services"]
    keystone.call("PATCH", f"/services/{ours['id']}", {"service": {"enabled": False}})
    cloud.cyborg.api.kill()

    @stack.callback
    def bring_it_back():
        keystone.call("PATCH", f"/services/{ours['id']}", {"service": {"enabled": True}})
        for service in keystone.get("/services", name="cyborg")["services"]:
            keystone.call("DELETE", f"/services/{service['id']}")
        cloud.cyborg.start_api()


@pytest.fixture
def operator(cloud, tmp_path):
    with ExitStack() as stack:
        mariadb = stack.enter_context(MariaDB(tmp_path / "mariadb"))
        simulated = add_compute(cloud, stack)
        take_our_api_away(cloud, stack)
        api = {"OS_API__PORT": cloud.settings.ports["cyborg-api"], "OS_API__API_WORKERS": 1}
        controller = BareMachine(tmp_path / "controller", OS_DEFAULT__HOST="controller", **api)
        login = f"[client]\nprotocol = tcp\nhost = {LOOPBACK}\nport = {mariadb.port}\nuser = root\n"
        (controller.root / ".my.cnf").write_text(login)
        compute = BareMachine(tmp_path / HOST, OS_DEFAULT__HOST=HOST, OS_AGENT__SIMULATED_HOST=simulated.root)
        (compute.root / "sys").symlink_to(simulated.root / "sys")
        stack.callback(controller.kill)
        stack.callback(compute.kill)
        cli = stack.enter_context(logged_in(cloud.settings, "admin"))
        yield Operator(cloud, cli, mariadb, controller, compute)


def test_the_guide_leads_to_a_server_whose_card_is_safe_through_a_restore(cloud, operator):
    guide = sections(GUIDE)
    operator.follow(guide["Install the package"], operator.compute)
    for heading, text in guide.items():
        operator.follow(text, operator.compute if heading == "Compute hosts" else operator.controller)

    before, after = re.split("(?=^## Restoring)", (ROOT / BACKUP).read_text(), flags=re.MULTILINE)
    restoring, cleaning = re.split("(?=^3. Once the holder)", after, flags=re.MULTILINE)
    operator.follow(before, operator.controller)
    # As a member, whose bind needs the service token.
    server = cloud.boot(operator.cli.json("flavor show one-card")["id"])
    operator.own_words["SERVER"] = server.uuid
    operator.follow(restoring, operator.controller)
    assert server.uuid in operator.cli.refusal(f"accelerator device clean {HOST}:3b:00.0")
    assert server.guest_devices(HOST) == ["0000:3b:00.0"]
    server.delete()
    operator.follow(cleaning, operator.controller)


def test_placement_has_the_guides_options_and_nova_runs_with_them(cloud, tmp_path):
    guide = sections(GUIDE)
    (placement,), (nova,) = (blocks_in(guide[f"{name}'s settings"], "ini") for name in ("Placement", "Nova"))
    (tmp_path / "placement.conf").write_text(placement)
    validator = foreign_program("services", "oslo-config-validator")
    subprocess.run(
        [validator, "--namespace=placement.conf", "--input-file=placement.conf"], cwd=tmp_path, check=True
    )
    shown = options(nova)["service_user"]
    used = options((cloud.settings.directory / "nova.conf").read_text())["service_user"]
    assert (set(shown), shown.getboolean("send_service_user_token")) == (set(used), True)


def test_the_guide_names_each_command_that_is_not_typed():
    exceptions = sections(GUIDE)["How this page is tested"]
    for line in "".join(blocks(GUIDE, "sh")).splitlines():
        assert f"`{line.split()[0].rpartition('/')[2]}" in exceptions
