"""Neutron's accelerator-direct ports, bound by its own SR-IOV mechanism driver."""

import json

import pytest

from cyborg.client import ClaimError, Servers
from cyborg.objects.names import new_uuid
from cyborg.tests.cloud.cli import logged_in
from cyborg.tests.cloud.hardware import INTERFACE, RICH_HOST, VFS
from cyborg.tests.cloud.settings import PHYSNET
from cyborg.tests.support.clients import address_of

VLAN = 42
PROFILE = "on-physnet1"
# As doc/admin/nova.md advises.
POLICY = {"get_port:binding:profile": "rule:admin_only or rule:service_api or service_roles:service"}


def register_sriov_agent(settings):
    """The driver binds ports only on a host whose agent has reported in, and that agent needs real VFs."""
    settings.mariadb.sql(
        "INSERT INTO neutron.agents (id, host, configurations, agent_type, `binary`, topic, admin_state_up,"
        " created_at, started_at, heartbeat_timestamp) VALUES (%s, %s, %s, 'NIC Switch agent',"
        " 'neutron-sriov-nic-agent', 'N/A', TRUE, UTC_TIMESTAMP(), UTC_TIMESTAMP(), UTC_TIMESTAMP())",
        new_uuid(),
        RICH_HOST,
        json.dumps({"device_mappings": {PHYSNET: [INTERFACE]}}),
    )


@pytest.fixture(scope="module")
def network(_shared_cloud):
    admin = _shared_cloud.admin
    register_sriov_agent(_shared_cloud.settings)
    _shared_cloud.settings.override_neutron_policy(POLICY)
    groups = [{"resources:CUSTOM_NIC": "1", "trait:CUSTOM_PHYSNET1": "required"}]
    admin.accelerator.call("POST", "/device_profiles", [{"name": PROFILE, "groups": groups}])
    segment = {"network_type": "vlan", "physical_network": PHYSNET, "segmentation_id": VLAN}
    fields = {f"provider:{name}": value for name, value in segment.items()}
    blue = _shared_cloud.alice.login.get_project_id()
    network = admin.network.create("/v2.0/networks", "network", project_id=blue, **fields)
    subnet = {"network_id": network, "cidr": "198.51.100.0/24", "ip_version": 4, "enable_dhcp": False}
    admin.network.create("/v2.0/subnets", "subnet", project_id=blue, **subnet)
    return network


def create_port(cloud, network, profile=PROFILE):
    fields = {"network_id": network, "binding:vnic_type": "accelerator-direct", "device_profile": profile}
    return cloud.alice.network.create("/v2.0/ports", "port", **fields)


def binding_of(cloud, port):
    shown = cloud.admin.network.get(f"/v2.0/ports/{port}")["port"]
    return shown["binding:vif_type"], shown["binding:vif_details"].get("vlan"), shown["binding:profile"]


def check_is_bound(cloud, port, server):
    """Return the address of its VF."""
    vif_type, vlan, profile = binding_of(cloud, port)
    (request,) = (one for one in server.requests() if one["uuid"] == profile["arq_uuid"])
    assert (vif_type, vlan) == ("hw_veb", str(VLAN))
    assert (profile["pci_slot"], profile["physical_network"]) == (address_of(request), PHYSNET)
    assert profile["pci_slot"] in VFS
    return profile["pci_slot"]


def test_a_members_port_gets_a_vf_keeps_it_through_a_reboot_and_gives_it_back(cloud, network):
    with logged_in(cloud.settings, "alice") as openstack:
        options = f"--network {network} --vnic-type accelerator-direct --device-profile {PROFILE}"
        port = openstack.json(f"port create fast {options}")["id"]
    server = cloud.boot("plain", networks=[{"port": port}])
    vf = check_is_bound(cloud, port, server)
    handles = cloud.only_holders_are(server)
    assert "binding:profile" not in cloud.alice.network.get(f"/v2.0/ports/{port}")["port"]

    server.act("reboot", {"type": "HARD"})
    assert (cloud.only_holders_are(server), server.guest_devices(RICH_HOST)) == (handles, [vf])
    for action, arguments in (("shelve", None), ("evacuate", {}), ("migrate", None)):
        response = server.ask(action, arguments, by=cloud.admin)
        assert (response.status_code, "accelerators" in response.text) == (400, True), action
    assert (
        cloud.alice.compute.send("DELETE", f"/servers/{server.uuid}/os-interface/{port}").status_code == 400
    )

    machine = cloud.cyborg.machines[RICH_HOST]
    resets = machine.writes(vf).count("reset")
    server.delete()
    cloud.only_holders_are()
    assert binding_of(cloud, port) == ("unbound", None, {})
    assert machine.writes(vf).count("reset") == resets + 1


def test_two_ports_and_a_flavors_card_are_bound_together(cloud, network):
    ports = [create_port(cloud, network) for _ in VFS]
    server = cloud.boot("gpu", networks=[{"port": port} for port in ports])
    assert {check_is_bound(cloud, port, server) for port in ports} == set(VFS)
    assert len(cloud.only_holders_are(server)) == 3

    with pytest.raises(ClaimError, match=f"belongs to the port {ports[0]}"):
        Servers(cloud.admin.connection()).remove(server.uuid, binding_of(cloud, ports[0])[2]["arq_uuid"])

    # Nova's mistake: it now takes the ports' requests for the flavor's as well.
    server.act("reboot", {"type": "HARD"})
    assert [server.guest_devices(RICH_HOST).count(vf) for vf in VFS] == [2, 2]


def test_a_port_whose_device_has_no_physical_network_fails_the_boot_and_leaks_nothing(cloud, network):
    server = cloud.boot("plain", networks=[{"port": create_port(cloud, network, "gpu")}], becomes="ERROR")
    assert "KeyError: 'physical_network'" in cloud.openstack.processes[RICH_HOST].log()
    assert server.requests() == []


@pytest.mark.conductor(conductor={"audit_interval": 2, "leak_grace": 1})
def test_under_neutrons_default_policy_nova_leaves_the_request_behind_and_the_audit_finds_it(cloud, network):
    cloud.settings.override_neutron_policy({})
    try:
        server = cloud.boot("plain", networks=[{"port": create_port(cloud, network)}])
        (request,) = server.requests()
        server.delete()
        cloud.cyborg.bring_audit_forward()
        cloud.only_holders_are()
        cloud.cyborg.conductor.wait_for_log(f"Request {request['uuid']} had leaked")
    finally:
        cloud.settings.override_neutron_policy(POLICY)
