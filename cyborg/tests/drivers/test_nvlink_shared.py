"""GPUs on NVSwitches whose partitions Cyborg activates."""

import shutil
import threading
from dataclasses import replace

import pytest

from cyborg.drivers.gpu.nvidia.software.nvfm import Call, Function, Status
from cyborg.sim.cards import Card
from cyborg.tests.drivers.nvlink_rig import board_fixture  # noqa: F401
from cyborg.tests.support.ai_server import GPUS, SOCKET, gpus_of
from cyborg.tests.support.waiting import eventually

PAIR, OTHER_PAIR, FOUR = gpus_of(1, 3), gpus_of(2, 4), gpus_of(5, 6, 7, 8)
(ONE,) = gpus_of(2)


def by_hand(board, function, partition_id):
    assert board.manager.answer(Call(SOCKET, function, [partition_id])).status == Status.SUCCESS


def sets(board):
    return {address: one.linked_sets for address, one in board.look().items()}


@pytest.mark.slow
def test_a_partition_is_active_from_its_last_prepare_until_its_first_clean(board):
    at_first = sets(board.build())
    assert sorted(at_first[ONE], key=len) == [[ONE], OTHER_PAIR, gpus_of(1, 2, 3, 4), GPUS]

    assert board.task("prepare", PAIR[0], PAIR).reason is None
    assert board.active() == []
    board.delegate()
    assert board.task("prepare", PAIR[1], PAIR).reason is None
    assert board.task("prepare", ONE, tenant="red").reason is None
    assert board.active() == sorted([PAIR, [ONE]])
    assert {pair: count for pair, count in board.manager.links().items() if count} == {tuple(PAIR): 18}
    assert (sets(board), board.faults()) == (at_first, {})

    with board.host.tenant(PAIR[1], "secret"):
        assert "still open" in board.task("reclaim", PAIR[0]).reason
        assert PAIR in board.active()
    assert board.task("reclaim", PAIR[0]).reason is None
    # The rest of a set that is being released does not bring its partition back.
    assert board.task("restore", PAIR[1], PAIR).reason is None
    assert board.active() == [[ONE]]
    board.release(PAIR[1:])
    assert (board.host.memory(PAIR[1]), sets(board)) == (None, at_first)

    refused = board.task("prepare", gpus_of(5)[0], gpus_of(5, 6))
    assert (refused.event, refused.is_devices_fault) == ("defer", False)
    assert f"is no NVLink partition. Those with {gpus_of(5)[0]} are {gpus_of(5)[0]}; " in refused.reason
    assert board.host.writes(gpus_of(6)[0]) == []


def test_sets_leave_out_gpus_that_are_absent_undelegated_or_under_mig(board):
    board.build()
    board.host.unplug(*gpus_of(1))
    mig, external = ({"address": gpus_of(one)[0]} for one in (6, 7))
    board.delegate(before=[{**mig, "elastic": "mig"}, {**external, "fabric": "external"}])
    found = sets(board)
    assert found.pop(mig["address"]) is found.pop(external["address"]) is None
    assert {tuple(one) for own in found.values() for one in own if one[1:]} == {tuple(OTHER_PAIR)}
    assert board.faults() == {}


@pytest.mark.slow
@pytest.mark.parametrize("refusal", [Status.NOT_CONFIGURED, Status.NOT_READY])
def test_a_restarted_fabric_manager_is_told_what_is_active_with_nothing_else_running(board, refusal):
    board.build()
    manager, has_changed = board.manager, threading.Event()
    manager.start(restart=True, refusal=refusal)
    with board.watching():
        eventually(manager.is_serving)
    board.bind(PAIR)
    by_hand(board, Function.ACTIVATE, 2)
    at_first = sets(board)

    manager.kill()
    assert set(board.faults().values()) == {"Fabric Manager cannot be reached (status -9)"}
    assert sets(board) == at_first
    manager.start(restart=True, refusal=refusal)
    with board.watching(has_changed.set):
        eventually(manager.is_serving)
        assert has_changed.wait(30)
    assert board.active() == sorted([PAIR, FOUR])
    assert sorted(board.faults()) == FOUR


@pytest.mark.slow
def test_held_partitions_come_back_after_a_fresh_start_and_after_a_reboot(board):
    board.build().bind(PAIR)
    board.manager.start()
    assert board.active() == []
    eventually(lambda: board.look() and board.active() == [PAIR])

    board.host.reboot()
    board.manager.kill()
    board.delegate()
    assert (board.active(), board.host.driver(PAIR[0]), board.host.driver(PAIR[1])) == ([], *["vfio-pci"] * 2)
    board.manager.start()
    eventually(lambda: board.look() and board.active() == [PAIR])

    # The release waits for Fabric Manager, also after the key has gone.
    board.manager.stop()
    board.delegate(None)
    waiting = board.task("reclaim", PAIR[0])
    assert (waiting.event, waiting.reason) == ("defer", "Fabric Manager cannot be reached (status -9).")
    board.manager.start(restart=True)
    board.release(PAIR)
    assert board.active() == []


def test_failures_of_fabric_manager_leave_no_partition_and_no_gpu_cleaned_in_one(board):
    manager = board.build().manager
    manager.fail(Function.ACTIVATE, Status.NVLINK_ERROR)
    failed = board.task("prepare", ONE, [ONE])
    assert failed.is_devices_fault
    assert (
        failed.reason
        == "The partition 8 was not activated: Fabric Manager cannot train the links (status -10)."
    )
    board.release([ONE])
    manager.fail(Function.ACTIVATE, Status.IN_USE)
    assert board.task("prepare", ONE, [ONE]).event == "defer"
    manager.fail(Function.ACTIVATE, None)
    board.release([ONE])

    board.bind(PAIR)
    with board.host.tenant(PAIR[0], "secret"):
        writes = board.host.writes(PAIR[0])
    manager.fail(Function.DEACTIVATE, Status.SUCCESS)
    assert [board.task("reclaim", one).event for one in PAIR] == ["fail", "fail"]
    assert board.host.writes(PAIR[0]) == writes
    manager.fail(Function.DEACTIVATE, None)
    board.release(PAIR)
    assert (board.active(), board.faults()) == ([], {})


@pytest.mark.slow
def test_an_activation_whose_answer_is_lost_is_undone_by_the_reclaim(board):
    manager = board.build(activation_seconds=2).manager
    killer = threading.Thread(target=lambda: (eventually(board.active), manager.kill()))
    killer.start()
    assert board.task("prepare", ONE, [ONE]).event == "defer"
    killer.join()
    assert board.active() == [[ONE]]
    manager.start(restart=True)
    board.release([ONE])
    assert board.active() == []


def test_a_partition_that_others_activated_is_left_alone_with_its_gpus(board):
    board.build()
    by_hand(board, Function.ACTIVATE, 3)
    assert sorted(faults := board.faults()) == PAIR
    assert "`fmpm -d 3`" in faults[PAIR[0]]
    for action in ("prepare", "clean", "reset"):
        assert "active partition 3, which Cyborg has no record of" in board.task(action, PAIR[0]).reason
    assert (board.active(), board.host.writes(PAIR[0])) == ([PAIR], [])
    by_hand(board, Function.DEACTIVATE, 3)
    assert board.faults() == {}


def test_an_agent_that_lost_its_records_cuts_no_running_guests_links(board, caplog):
    board.build().bind(PAIR)
    board.stop()
    shutil.rmtree(board.state)
    with board.host.tenant(PAIR[0], "secret"):
        board.manager.start(restart=True)
        board.delegate()
        assert board.task("clean", ONE).reason is None
        assert (board.manager.is_serving(), board.active()) == (False, [PAIR])
    assert "`fmpm --set-activated-list`" in caplog.text


@pytest.mark.parametrize("tools", [False, True])
def test_the_module_id_of_a_gpu_that_boots_on_vfio_is_read_once_and_follows_the_card(board, tools):
    board.build(in_vfio_ids=True, nvidia={"admin_tools": tools})
    assert "module id is not known" in board.reports[ONE].pending_layout
    assert board.reports[ONE].linked_sets == []
    board.side_by_side("partition", OTHER_PAIR)
    board.host.reboot()
    board.delegate()
    assert (board.reports[ONE].pending_layout, board.reports[ONE].linked_sets) == (None, [OTHER_PAIR, [ONE]])
    assert ("unbind" in board.host.writes(ONE)) is not tools

    board.host.plug(replace(board.host.unplug(ONE), serial="77"))
    assert board.look()[ONE].pending_layout
    assert board.reports[OTHER_PAIR[0]].linked_sets == [OTHER_PAIR[:1]]


def test_a_fabric_manager_that_hangs_keeps_no_scan_waiting(board):
    at_first = sets(board.build())
    board.delegate(probe_timeout=8)
    with board.manager.hanging():
        assert sets(board) == at_first


def test_two_gpus_with_one_module_id_are_both_withheld(board):
    board.build()
    twin = board.host.unplug(PAIR[0])
    board.host.plug(replace(twin, serial="77", inside=board.host.tree.card(ONE).inside))
    assert board.faults() == dict.fromkeys((PAIR[0], ONE), "another GPU has the same module id")


@pytest.mark.parametrize("mode", [0, 2])
def test_another_mode_of_fabric_manager_withdraws_the_gpus_and_is_named(board, mode):
    board.build(mode=mode)
    assert "FABRIC_MODE=1" in board.task("prepare", ONE, [ONE]).reason
    assert sorted(faults := board.faults()) == GPUS
    assert "is in another mode" in faults[ONE]


def test_a_b200_is_reset_before_its_activation_and_its_bridge_is_not_sold(board):
    board.build("hgx-b200")
    board.host.plug(Card("0000:70:00.0", "15b3:1021", "0207", "mlx5_core"))
    board.delegate(others={"pci": {"vendor_id": "15b3", "allow_physical_function": True}})
    kept = {address for address, one in board.reports.items() if "manages the NVSwitches" in str(one.problem)}
    assert kept == {f"0000:05:00.{function}" for function in range(4)}
    assert board.reports["0000:70:00.0"].problem is None

    assert board.task("clean", ONE).reason is None
    resets = board.host.writes(ONE).count("reset")
    board.bind(gpus_of(1, 2))
    assert (board.active(), board.host.writes(ONE).count("reset")) == ([gpus_of(1, 2)], resets + 1)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "interface", "kind"), [("h100", "mdev", 823), ("a100", "vfio", 695)])
def test_each_gpu_offers_one_vgpu_whose_vf_is_activated(board, model, interface, kind):
    board.build(f"hgx-{model}", mode=2, nvidia={"vgpu": interface}, keys={"vgpu_type": f"nvidia-{kind}"})
    board.side_by_side("partition", GPUS)
    assert board.faults() == {}
    assert [len(one.deployables[0].handles) for one in board.reports.values()] == [1] * 8
    # The partition's order is not that of the addresses.
    board.bind(FOUR)
    assert board.active() == [FOUR]
    board.host.reboot()
    board.delegate(vgpu_type=f"nvidia-{kind}")
    assert board.active() == [FOUR]
    board.release(FOUR)
    assert board.active() == []
