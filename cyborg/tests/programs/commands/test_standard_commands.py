"""What our hooks add to OpenStackClient's own commands."""

from importlib.util import find_spec

from cyborg.tests.support.clients import new_uuid
from cyborg.tests.support.nova_compute import NovasDevice
from cyborg.tests.support.shell import Openstack, width
from cyborg.tests.support.site import GPU, OTHER_GPU, gpu
from cyborg.tests.support.stories import hold


def test_devices_go_by_name_a_refusal_fails_and_the_tables_say_what_matters(site, openstack):
    if not find_spec("openstackclient.accelerator"):
        # OpenStackClient 9 has none of these commands, and our hooks must not seem to be one.
        assert openstack.call("device disable cn1:3b:00.0").status == 2
        return
    site.admin.profile("gpu", {"resources:CUSTOM_PCI": "1"})
    node, server = site.node(cards=[gpu(serial="abc", numa_node=1), gpu(OTHER_GPU)]), new_uuid()
    hold(site, node, server=server)
    assert "There is no device 'no-such-card'" in openstack.refusal("device disable no-such-card")
    manager = Openstack.through_keystone(site, "blue:manager,member,reader")
    assert "Policy does not allow" in manager.refusal("device disable cn1:3b:00.0")
    openstack.run("device disable cn1:3b:00.0")
    shown = openstack.json("device show cn1:3b:00.0")
    assert [shown[name] for name in ("serial", "state", "holders", "numa_node")] == [
        "0000000000000abc",
        "allocated; disabled",
        [server],
        1,
    ]
    for filters in ("--attention", f"--serial {shown['serial']} --host cn1 --type pci"):
        assert openstack.run(f"device list {filters} -f value -c name") == f"cn1:{GPU}\n"
    # Scripts read these by position.
    assert openstack.run("device list --host cn1 -f csv") == openstack.run("device list -f csv")

    site.admin.call("POST", "/hosts/cn1/drain", {"reason": "bios"}, expect=204)
    enabled = openstack.call(f"device enable cn1_{GPU}")
    assert enabled == (0, "", f"cn1:{GPU} is still off offer: drained: bios\n")

    novas = NovasDevice(site.placement, site.nova_service, "cn2", GPU)
    agent = {"standalone": False, "resource_provider_name": "cn2"}
    site.node("cn2", [gpu()], agent=agent, pci={"device_spec": {"address": GPU, "owner": "nova"}})
    server = novas.boot()
    site.settle()
    assert openstack.json(f"device show cn2:{GPU}")["holders"] == [server]

    group = "resources:PGPU=1,trait:CUSTOM_GPU_NVIDIA_H100=required,count=8"
    made = openstack.run(f"device profile create hgx --group {group} --description", "Eight GPUs. " * 20)
    assert "| 8 x resources:PGPU=1, trait:CUSTOM_GPU_NVIDIA_H100=required " in made
    assert max(map(width, (made, *map(openstack.run, ("device list", "device profile list"))))) <= 120
