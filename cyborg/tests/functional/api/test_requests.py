"""/accelerator_requests"""

import pytest

from cyborg.tests.functional.api.wire import DATE, refused
from cyborg.tests.support.clients import SERVICE_TOKEN, binding, new_uuid
from cyborg.tests.support.site import OTHER_GPU, gpu
from cyborg.tests.support.stories import hold, start_bind

pytestmark = pytest.mark.database
PATH = "/accelerator_requests"
NOT_BOUND = {
    "hostname": None,
    "device_rp_uuid": None,
    "instance_uuid": None,
    "attach_handle_type": "",
    "attach_handle_uuid": None,
    "attach_handle_info": {},
}


def uuids(api, **query):
    return [request["uuid"] for request in api.requests(**query)]


def test_one_request_is_made_for_each_unit(site):
    site.admin.profile(
        "mixed",
        {"resources:PGPU": "2", "resources:CUSTOM_NIC": "1"},
        {"resources:FPGA": "1", "trait:CUSTOM_FPGA_XILINX": "required"},
        {"resources:CUSTOM_ACCELERATOR_MEMORY_GB": "40"},
    )
    body = {"device_profile_name": "mixed", "device_profile_group_id": None}
    created = site.nova.call("POST", PATH, body, expect=201).json()["arqs"]
    assert [request["device_profile_group_id"] for request in created] == [0, 0, 0, 1, 1, 2]
    assert site.nova.requests() == created
    first = created[0]
    assert DATE.fullmatch(first["created_at"])
    assert site.nova.request(first["uuid"]) == {
        **NOT_BOUND,
        "uuid": first["uuid"],
        "state": "Initial",
        "device_profile_name": "mixed",
        "device_profile_group_id": 0,
        "project_id": "blue",
        "created_at": first["created_at"],
        "updated_at": None,
        "links": [{"rel": "self", "href": f"{site.url}/v2{PATH}/{first['uuid']}"}],
    }
    site.admin.profile("nothing", {"trait:CUSTOM_A": "required"})
    assert site.nova.create("nothing") == []
    for name in ("", "unknown", "MIXED", "mixed ", "!@#$%^&*()=-+ ,.;'", "x" * 5000):
        refused(site.nova, "POST", PATH, {"device_profile_name": name}, 404, "no device profile")
    for body in ({}, {"device_profile_name": None}, {"device_profile_name": 1}):
        refused(site.nova, "POST", PATH, body, 400, "device_profile_name")
    refused(site.nova, "GET", f"{PATH}/1", None, 400, "UUID")
    refused(site.nova, "GET", f"{PATH}/{new_uuid()}", None, 404, "no accelerator request")


def test_a_request_is_bound_unbound_and_bound_again(site, fake_node):
    (uuid,), server = site.nova.create("fpga"), new_uuid()
    operations = binding("cn1", fake_node.fake_provider, server)
    without_slashes = [{**operation, "path": operation["path"][1:]} for operation in operations]
    for path, bind in ((PATH, operations), (f"{PATH}/anything", without_slashes)):
        assert site.nova.call("PATCH", path, {uuid: bind}, expect=202).content == b""
        (bound,) = site.nova.requests(instance=server)
        assert (bound["state"], bound["attach_handle_type"]) == ("Bound", "TEST_PCI")
        assert [bound[operation["path"]] for operation in without_slashes] == [
            "cn1",
            fake_node.fake_provider,
            server,
        ]
        assert bound["attach_handle_info"].keys() == {"domain", "bus", "device", "function"}
        assert DATE.fullmatch(bound["updated_at"])
        site.nova.unbind(uuid)
        site.nova.unbind(uuid)
        assert (
            site.nova.request(uuid).items() >= {**NOT_BOUND, "state": "Unbound", "project_id": "blue"}.items()
        )

    for_green = {uuid: [*operations, {"op": "add", "path": "/project_id", "value": "green"}]}
    refused(site.api(), "PATCH", PATH, for_green, 406, "2.1")
    refused(
        site.api("blue:member", service_token=SERVICE_TOKEN, version="2.1"),
        "PATCH",
        PATH,
        for_green,
        403,
        "admin",
    )
    site.api(version="2.1").call("PATCH", PATH, for_green, expect=202)
    assert uuids(site.api("green:reader")) == [uuid]


def test_a_bad_patch_changes_nothing_not_even_its_good_part(site, fake_node, stored, caplog):
    caplog.set_level("INFO", "cyborg.api")
    site.admin.profile("gpu", {"resources:PGPU": "1"})
    site.admin.profile("rare", {"resources:FPGA": "1", "trait:CUSTOM_RARE": "required"})
    site.admin.profile("many", {"resources:FPGA": "16"})
    provider, server = fake_node.fake_provider, new_uuid()
    good, other, bound = (site.nova.create("fpga")[0] for _ in range(3))
    (wrong_class,), (wrong_trait,), many = (site.nova.create(name) for name in ("gpu", "rare", "many"))
    site.nova.bind([bound], "cn1", provider, server)
    before, bind = stored(), binding("cn1", provider, new_uuid())
    for body in ({}, [], {good: []}, {good: {}}, {good: ["add"]}, {"1": bind}):
        refused(site.nova, "PATCH", PATH, body, 400, "")
    for entries, status, cause in [
        ({other: [*bind[:2], {"op": "remove", "path": "/instance_uuid"}]}, 400, "all be 'add'"),
        ({other: [{**one, "op": "replace"} for one in bind]}, 400, "all be 'add'"),
        ({other: [*bind, {"op": "add", "path": "/state", "value": "Bound"}]}, 400, "/state"),
        ({other: [*bind, bind[0]]}, 400, "twice"),
        ({good.upper(): bind}, 400, "twice"),
        ({other: bind[:2]}, 400, "/instance_uuid"),
        ({other: binding(None, provider, new_uuid())}, 400, "/hostname"),
        ({other: binding("cn1", "one", new_uuid())}, 400, "device_rp_uuid"),
        ({other: binding("cn1", provider, "one")}, 400, "instance_uuid"),
        ({other: binding("cn9", provider, new_uuid())}, 400, "cn9"),
        ({other: binding("cn1", provider, server)}, 400, "already has"),
        ({wrong_class: bind}, 400, "PGPU"),
        ({wrong_trait: bind}, 400, "CUSTOM_RARE"),
        ({new_uuid(): bind}, 404, "no accelerator request"),
        ({other: binding("cn1", new_uuid(), new_uuid())}, 404, "No deployable"),
        ({bound: bind}, 409, "unbind it first"),
    ]:
        refused(site.nova, "PATCH", PATH, {good: bind, **entries}, status, cause)
    assert stored() == before
    # These two also bring the provider's audit forward.
    refused(site.nova, "PATCH", PATH, dict.fromkeys((good, *many), bind), 404, "15 free handles")
    refused(site.admin, "PATCH", PATH, dict.fromkeys(many, bind), 409, "15 free handles")
    assert all(stored()[table] == before[table] for table in ("accelerator_request", "attach_handle"))
    # Nova shows nobody the message.
    assert "Refused with 404: 'cn1_FakeDevice has 15 free handles" in caplog.text


def test_requests_are_deleted_by_list_or_by_server(site, fake_node):
    first, second, third, fourth, kept = (site.nova.create("fpga")[0] for _ in range(5))
    server = new_uuid()
    site.nova.bind([fourth], "cn1", fake_node.fake_provider, server)
    for query in ("", "?arqs=", f"?arqs={kept}&instance={server}"):
        refused(site.nova, "DELETE", PATH + query, None, 400, "either")
    refused(site.nova, "DELETE", f"{PATH}?instance=1", None, 400, "UUID")
    site.nova.call("DELETE", f"{PATH}/{first}", expect=204)
    refused(site.nova, "DELETE", f"{PATH}?arqs={second}%2C{first}%2C{third}", None, 404, first)
    for _ in range(2):
        site.nova.call("DELETE", f"{PATH}?instance={server}", expect=204)
        assert uuids(site.nova) == [kept]


def test_lists_tell_resolved_requests_from_others(site, node):
    node.plug(gpu(OTHER_GPU, bind_fails=True))
    site.settle()
    member, server = site.api("blue:member,reader"), new_uuid()
    (initial,) = site.admin.create("gpu")
    failed = start_bind(site, node, OTHER_GPU)
    site.settle()
    slow = start_bind(site, node, server=server)
    assert uuids(member, bind_state="resolved") == [failed]
    assert uuids(member, instance=server) == [slow]
    refused(member, "GET", f"{PATH}?instance={server}&bind_state=resolved", None, 423, server)
    site.settle()
    assert uuids(member, instance=server, bind_state="resolved") == [slow]
    assert uuids(member, instance=new_uuid(), bind_state="resolved") == []
    refused(member, "GET", f"{PATH}?bind_state=Bound", None, 400, "resolved")
    refused(member, "GET", f"{PATH}?instance=1", None, 400, "UUID")

    assert "failure_reason" not in site.api(version="2.5").request(failed)
    reasons = [request["failure_reason"] for request in site.admin.requests()]
    assert (reasons[0], OTHER_GPU in reasons[1], reasons[2]) == (None, True, None)
    for query, expected in [
        ({"state": "BindFailed"}, [failed]),
        ({"state": "Initial", "bind_state": "resolved"}, []),
        ({"project_id": "admin"}, [initial]),
        ({"hostname": "cn1"}, [failed, slow]),
        ({"device_rp_uuid": node.provider()}, [slow]),
        ({"device_profile_name": "gpu", "standalone": "false"}, [initial, failed, slow]),
        ({"device_profile_name": "GPU"}, []),
        ({"standalone": "true"}, []),
    ]:
        assert uuids(site.admin, **query) == expected, query


def test_handle_information_is_all_strings_below_2_4(site):
    site.admin.profile("gpu", {"resources:CUSTOM_PCI": "1"})
    site.admin.profile("fpga", {"resources:FPGA": "1"})
    card = hold(site, site.node(cards=[gpu(numa_node=1)]))
    (fake,) = site.admin.create("fpga")
    site.admin.bind([fake], "cn2", site.fake_node("cn2").fake_provider)

    def info(uuid, version):
        return site.api(version=version).request(uuid)["attach_handle_info"]

    address = {"domain": "0000", "bus": "3b", "device": "00", "function": "0"}
    assert info(card, "2.3") == address
    assert info(card, "2.4") == {**address, "managed": True, "stateful": True, "numa_node": 1}
    assert info(card, "2.4")["managed"] is True
    assert info(fake, "2.4") == {**info(fake, "2.3"), "stateful": False, "numa_node": None}
    assert uuids(site.admin, standalone="true") == [fake]
