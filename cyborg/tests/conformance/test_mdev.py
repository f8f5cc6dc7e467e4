import pytest

from cyborg.host import mdev
from cyborg.host.errors import HostError
from cyborg.objects.names import new_uuid
from cyborg.tests.conformance.samples import WITH_MDEVS
from cyborg.tests.conformance.test_pci import function


@pytest.fixture
def card(rig, bench):
    address = rig.plug(WITH_MDEVS)
    specs = [{"address": address, "mdev_type": rig.mdev_type(name)} for name in ("small", "large")]
    bench.start(mdev=specs)
    return function(rig, address), specs


def totals(bench):
    return [len(deployable.handles) for deployable in bench.device().deployables]


def make(rig, parent, name, uuid):
    rig.kernel.write(mdev.type_path(parent, rig.mdev_type(name)) / "create", uuid)


def test_capacity_follows_the_shared_pool_and_others_mdevs_are_left_alone(rig, bench, card):
    parent, _ = card
    small, large = (f"{rig.mdev_type(name)}/1" for name in ("small", "large"))
    assert totals(bench) == [4, 2]
    make(rig, parent, "small", foreign := new_uuid())
    assert totals(bench) == [3, 1]
    bench.do("prepare", small)
    bench.do("prepare", large := large.replace("/1", "/0"))
    assert (totals(bench), bench.offered()) == ([1, 1], [small, large])
    assert bench.run("prepare", small.replace("/1", "/0")) == "defer"
    bench.do("reclaim", small)
    bench.do("reclaim", large)
    assert (totals(bench), mdev.children_of(parent)) == ([3, 1], [foreign])


def test_max_instances_caps_a_type(bench, card):
    bench.start(mdev={**card[1][0], "max_instances": 2})
    assert totals(bench) == [2]


def test_an_mdev_may_exist_at_prepare_and_be_gone_at_start_or_at_reclaim(rig, bench, card):
    parent, specs = card
    key = bench.offered()[0]
    make(rig, parent, "small", uuid := bench.uuids[key])
    bench.do("prepare", key)
    rig.kernel.write(mdev.find(rig.kernel, uuid).path / "remove", "1")
    assert totals(bench)[0] == 4
    bench.start(mdev=specs)
    assert mdev.children_of(parent) == [uuid]
    rig.kernel.write(mdev.find(rig.kernel, uuid).path / "remove", "1")
    bench.do("reclaim", key)


def test_a_parent_with_mdevs_is_not_passed_through_whole(rig, bench, card):
    parent, _ = card
    make(rig, parent, "small", new_uuid())
    bench.start(pci={"address": str(parent.address)})
    assert "has the mdev" in bench.device().problem


def test_privileged_actions_take_only_delegated_types_and_plain_uuids(rig, bench, card):
    parent, specs = card
    bench.start(mdev=specs[0])
    small, large = (spec["mdev_type"] for spec in specs)
    make(rig, parent, "large", foreign := new_uuid())
    for mdev_type, uuid in [
        (large, foreign),
        (small, foreign),
        (f"../{small}", new_uuid()),
        (small, f"../{foreign}"),
    ]:
        for action in (bench.control.create_mdev, bench.control.remove_mdev):
            with pytest.raises(HostError):
                action(str(parent.address), mdev_type, uuid)
    assert mdev.children_of(parent) == [foreign]


def test_a_held_mdev_that_is_gone_keeps_its_room_from_other_types(rig, bench, card):
    key = bench.offered()[0]
    bench.do("prepare", key)
    rig.kernel.write(mdev.find(rig.kernel, bench.uuids[key]).path / "remove", "1")
    assert totals(bench) == [4, 0]


def test_a_parent_is_never_reset_or_taken_from_its_driver(bench, card):
    with pytest.raises(HostError, match="not delegated whole"):
        bench.control.reset([str(card[0].address)])
    with pytest.raises(HostError, match="not delegated whole"):
        bench.control.bind_to_vfio([str(card[0].address)], False)
