"""The real services, started by the plugin from the configuration that it wrote."""

import socket

import requests
from keystoneauth1 import session
from keystoneauth1.identity import Password

from cyborg.tests.devstack.machine import CYBORG_CONF, NOVA_CONF, STACK, TEMPEST_CONF
from cyborg.tests.support.clients import Api
from cyborg.tests.support.ports import LOOPBACK, free_port
from cyborg.tests.support.waiting import TIMEOUT, eventually


def catalog_url(machine):
    ((kind, region, url),) = machine.calls("get_or_create_endpoint")
    assert (kind, region) == ("accelerator", "one")
    return url


def fake_provider(cloud):
    """The UUID of the fake device's provider, once Placement offers it."""
    path = "/resource_providers?resources=FPGA:16"
    offered = eventually(lambda: cloud.placement.call("GET", path)["resource_providers"], "the fake device")
    return offered[0]["uuid"]


def novas_service_token(machine):
    options = machine.ini(NOVA_CONF)["service_user"]
    assert options.pop("send_service_user_token") == "True"
    for name in ("auth_type", "interface", "www_authenticate_uri", "cafile", "memcached_servers"):
        del options[name]
    return session.Session(Password(**options)).get_token()


def test_under_uwsgi_nova_binds_the_fake_device_and_unstack_and_clean_leave_nothing(machine, cloud):
    host, node = f"{LOOPBACK}:{free_port()}", socket.getfqdn()
    machine.settings["SERVICE_HOST"] = host
    cloud.placement.create_root(node)
    machine.run(*STACK)
    assert machine.calls("recreate_database") == [["cyborg"]]
    assert catalog_url(machine) == f"http://{host}/accelerator/v2"

    url = f"http://{host}/accelerator"
    provider = fake_provider(cloud)
    assert [device["type"] for device in Api(url).devices()] == ["FPGA"]
    Api(url).profile("fake", {"resources:FPGA": "1"})
    nova = Api(url, "blue:member,reader", service_token=novas_service_token(machine))
    (request,) = nova.create("fake")
    nova.bind([request], node, provider)
    assert nova.request(request)["state"] == "Bound"
    written = machine.ini(CYBORG_CONF)
    assert written["nova"] == written["placement"]
    assert "Traceback" not in machine.logs()
    # Python's warnings, as a library gives for a deprecated call.
    assert "Warning: " not in machine.logs()

    assert len(machine.running()) >= 3
    machine.run("unstack")
    eventually(lambda: not machine.running(), "the services to end")
    machine.run("clean")
    for directory in ("etc/cyborg", "var/lib/cyborg"):
        assert list((machine.root / directory).iterdir()) == []


def test_standalone_behind_the_tls_proxy_and_without_nova_the_device_is_still_offered(machine, cloud):
    inner = free_port()
    machine.settings |= {
        "ENABLED_SERVICES": "key,placement-api,tls-proxy",
        "CYBORG_USE_UWSGI": "False",
        "CYBORG_SERVICE_PORT_INT": inner,
    }
    machine.run(*STACK)
    assert catalog_url(machine) == f"https://{LOOPBACK}:6666/v2"
    assert machine.calls("start_tls_proxy") == [["cyborg", "*", "6666", LOOPBACK, str(inner)]]
    proxied = {"X-Forwarded-Proto": "https", "X-Forwarded-Host": f"{LOOPBACK}:6666"}
    version = requests.get(f"http://{LOOPBACK}:{inner}/v2", headers=proxied, timeout=TIMEOUT)
    assert f"https://{LOOPBACK}:6666/" in version.text
    assert "http://" not in version.text
    provider, api = fake_provider(cloud), Api(f"http://{LOOPBACK}:{inner}")
    eventually(lambda: [one["rp_uuid"] for one in api.deployables()] == [provider], "the deployable")


def test_a_controller_makes_the_profile_and_flavors_for_the_cards_of_its_compute_nodes(machine, cloud):
    port = free_port()
    machine.settings |= {
        "ENABLED_SERVICES": "key,placement-api,n-api,tempest",
        "DISABLED_SERVICES": "cyborg-agent",
        "CYBORG_USE_UWSGI": "False",
        "CYBORG_SERVICE_PORT": port,
        "ENABLE_PCI_SIM": "True",
        "PCI_SIM_CYBORG_FLAVOR_NAME": "one VF",
    }
    machine.run(*STACK)
    assert catalog_url(machine) == f"http://{LOOPBACK}:{port}/v2"
    (profile,) = Api(f"http://{LOOPBACK}:{port}").get("/device_profiles")["device_profiles"]
    assert profile["groups"] == [
        {"resources:CUSTOM_PCI": "1", "trait:CUSTOM_PCI_PRODUCT_ID_00F1": "required"}
    ]
    flavors = machine.calls("openstack", "--os-cloud", "devstack-admin", "flavor", "create")
    assert [flavor[-2:] for flavor in flavors] == [
        [f"accel:device_profile={profile['name']}", "one VF"],
        ["pci_passthrough:alias=pci-sim:1", "pci-sim-nova"],
    ]
    assert machine.ini(TEMPEST_CONF)["cyborg_pci"] == {
        "device_profile_name": "pci-sim-cyborg-dp",
        "vendor_id": "1b36",
        "product_id": "00f1",
    }
    assert machine.calls("make") == machine.calls("sudo", "insmod") == []
    assert "agent" not in machine.ini(CYBORG_CONF)


def test_an_api_that_does_not_come_up_fails_the_run(machine, cloud):
    host = f"{LOOPBACK}:{free_port()}"
    machine.settings |= {
        "DISABLED_SERVICES": "cyborg-agent,cyborg-cond",
        "SERVICE_HOST": host,
        # Long enough for uWSGI to fail at loading the application, and to answer 500.
        "SERVICE_TIMEOUT": 8,
    }
    machine.run("post-config")
    with (machine.root / CYBORG_CONF).open("a") as conf:
        conf.write("[api]\napi_paste_config = /absent.ini\n")
    assert f"cyborg-api did not answer at http://{host}/accelerator" in machine.refusal("extra")
    assert requests.get(f"http://{host}/accelerator/healthcheck", timeout=TIMEOUT).status_code == 500
