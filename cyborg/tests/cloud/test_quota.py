"""The recipes of doc/admin/quota.md."""

from contextlib import ExitStack

import pytest

from cyborg.client import Claims, OverLimit, Servers
from cyborg.tests.cloud import instances
from cyborg.tests.cloud.cli import logged_in
from cyborg.tests.cloud.settings import REGION

# The class that the cards' device_spec gives them.
KEPT = "CUSTOM_POOLED"


@pytest.fixture
def openstack(cloud):
    """Nova enforces unified limits meanwhile. The test's own are removed at its end."""
    keystone = cloud.admin.identity
    (nova,) = keystone.get("/services", type="compute")["services"]
    (endpoint,) = keystone.get("/endpoints", service_id=nova["id"])["endpoints"]
    options = {
        "quota": {"driver": "nova.quota.UnifiedLimitsDriver"},
        "oslo_limit": {**cloud.settings.login(), "endpoint_id": endpoint["id"]},
    }
    with ExitStack() as stack:
        stack.enter_context(cloud.openstack.nova_api_with(**options))
        yield stack.enter_context(logged_in(cloud.settings, "admin"))
    for collection in ("limits", "registered_limits"):
        for one in keystone.get(f"/{collection}")[collection]:
            keystone.call("DELETE", f"/{collection}/{one['id']}")


def refusal_of_a_boot(cloud, account, flavor):
    server = {"name": flavor, "flavorRef": flavor, "imageRef": cloud.openstack.image, "networks": "none"}
    response = account.compute.send("POST", "/servers", {"server": server})
    assert response.status_code == 403, response.text
    return response.text


def test_servers_additions_and_claims_share_one_limit_and_cards_are_kept_for_one_project(cloud, openstack):
    of_nova = f"--service compute --region {REGION}"
    for name, limit in (("servers", -1), ("class:CUSTOM_PCI", 1), (f"class:{KEPT}", 0)):
        openstack.run(f"registered limit create {of_nova} --default-limit {limit} {name}")
    openstack.run(f"limit create {of_nova} --project blue --resource-limit 2 class:{KEPT}")
    instances.create_flavor(cloud.admin, "kept", [{f"resources:{KEPT}": "1"}])
    claims, servers = Claims(cloud.admin.connection()), Servers(cloud.admin.connection())

    assert "class:CUSTOM_PCI" in refusal_of_a_boot(cloud, cloud.alice, "two-gpus")
    claim = claims.create("gpu")
    assert "class:CUSTOM_PCI" in refusal_of_a_boot(cloud, cloud.admin, "gpu")
    for more in (lambda: claims.create("gpu"), lambda: claims.add(claim.uuid, "gpu")):
        with pytest.raises(OverLimit, match=r"limit of 1 on class:CUSTOM_PCI\. It uses 1"):
            more()
    claims.delete(claim.uuid)

    assert f"class:{KEPT}" in refusal_of_a_boot(cloud, cloud.bob, "kept")
    with pytest.raises(OverLimit, match="limit of 0"):
        claims.create("kept")
    # It is the server's project that counts, and not the admin's.
    server = cloud.boot("kept")
    servers.add(server.uuid, "kept")
    assert f"class:{KEPT}" in refusal_of_a_boot(cloud, cloud.alice, "kept")
    with pytest.raises(OverLimit, match="limit of 2"):
        servers.add(server.uuid, "kept")
