"""capacity list and usage list."""

import csv

from cyborg.tests.support.clients import SERVICE_TOKEN, new_uuid
from cyborg.tests.support.shell import Openstack
from cyborg.tests.support.site import GPU, OTHER_GPU, gpu
from cyborg.tests.support.stories import device_at, hold


def test_an_operator_sees_what_is_left_and_who_had_the_rest(site, openstack):
    site.admin.profile("gpu", {"resources:CUSTOM_PCI": "1"})
    site.admin.profile("two", *[{"resources:CUSTOM_PCI": "1"}] * 2)
    node = site.node(cards=[gpu(), gpu(OTHER_GPU)])
    site.stop_clock()
    first = hold(site, node, server=(server := new_uuid()))
    site.pass_time(5400)
    site.nova.delete(first)
    site.settle()
    formula = site.api("=1+1:member", service_token=SERVICE_TOKEN)
    formula.bind(formula.create("gpu"), "cn1", node.provider(OTHER_GPU))
    site.settle()
    site.pass_time(3600)
    # Until then no retention bounds a period, and one that starts in 2020 will one day be too long.
    site.keep_books()

    (total,) = openstack.json("capacity list")
    assert [total[name] for name in ("total", "held", "free", "unavailable")] == [2, 1, 1, {}]
    assert [(one["profile"], one["fits"]) for one in openstack.json("capacity list --all-profiles")] == [
        ("gpu", 1),
        ("two", 0),
    ]
    assert "no one host has room for all groups" in openstack.run("capacity list --profile two --host cn1")
    assert "There is no host 'cn9'" in openstack.refusal("capacity list --host cn9")

    for chosen in ("--device cn1:3B:00.0", f"--device cn1_{GPU}", f"--device {device_at(site)['uuid']}"):
        assert [one["consumer_uuid"] for one in openstack.json(f"usage list {chosen}")] == [server]
    tables = [openstack.run(f"usage list {more}") for more in ("", "--sum --by month --since 2020-01-01")]
    assert all(text in tables[0] for text in (server, "after 1:30:00", "still held"))
    assert [one["seconds"] for one in openstack.json("usage list")] == [None, 5400]
    assert all(len(line) <= 120 for table in tables for line in table.splitlines())
    rows = csv.DictReader(openstack.run("usage list --sum --since 2020-01-01 -f csv").splitlines())
    assert [(one["project_id"], float(one["hours"])) for one in rows] == [("'=1+1", 1), ("blue", 1.5)]
    assert "There is no host 'cn9' now" in openstack.refusal("usage list --sum --host cn9")
    assert "No usage is recorded" in openstack.call("usage list --sum --device cn1:3b:00.1").errors
    assert "ISO 8601" in openstack.refusal("usage list --since yesterday")

    tenant = Openstack.through_keystone(site, "blue:reader")
    assert [one["project_id"] for one in tenant.json("usage list --host cn1 --project blue")] == ["blue"]
    assert "Only an admin" in tenant.refusal(f"usage list --project {new_uuid()}")
