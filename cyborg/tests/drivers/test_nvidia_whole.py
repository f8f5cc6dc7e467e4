"""NVIDIA GPUs that are passed through whole."""

from dataclasses import replace

import pytest

from cyborg.sim.cards import Card
from cyborg.tests.drivers.nvidia_cards import (
    GPU,
    card,
    gpus_fixture,  # noqa: F401
    inside,
    tamper,
)

COMPANIONS = [
    Card("0000:3b:00.1", "10de:10f7", "0403", "snd_hda_intel", iommu_group="card", can_reset=False),
    Card("0000:3b:00.2", "10de:1ad6", "0c03", "xhci_hcd", iommu_group="card"),
    Card("0000:3b:00.3", "10de:1ad7", "0c80", iommu_group="card", can_reset=False),
]


def modes(gpus):
    state = inside(gpus.host)
    return state.mig, state.pending_mig, state.ecc, state.pending_ecc


def test_audio_and_usb_functions_go_with_a_whole_gpu_and_are_never_offered_alone(gpus):
    switch = Card("0000:07:00.0", "10de:1af1", "0680")
    for one in (card("T4", vgpu="mdev", iommu_group="card"), *COMPANIONS, switch):
        gpus.host.plug(one)
    gpus.delegate(vgpu_type="nvidia-232")
    assert [one.identity.address for one in gpus.devices()] == [GPU]
    gpus.start({"pci": {"exclude_list": ["3B:00.0"]}}, nvidia_gpu=None)
    assert gpus.devices() == []
    gpus.delegate()
    assert len(gpus.devices()) == 1
    gpus.do("prepare", "")
    assert {gpus.host.driver(one.address) for one in (card(), *COMPANIONS)} == {"vfio-pci"}
    with gpus.host.tenant(GPU, "secret"):
        assert gpus.run("reclaim", "") == "defer"
    gpus.do("reclaim", "")
    assert gpus.host.memory(GPU) is None

    gpus.host.set_cards([card("T4"), *(replace(one, iommu_group=None) for one in COMPANIONS)])
    gpus.start(nvidia_gpu=None)
    assert [one.identity.address for one in gpus.devices()] == [GPU]


def test_a_tenants_mig_mode_goes_off_and_the_ecc_mode_goes_back_to_the_operators(gpus):
    gpus.delegate(card())
    tamper(gpus.host, ecc=False, pending_ecc=False)
    gpus.do("prepare", "")
    tamper(gpus.host, pending_mig=True, pending_ecc=True)
    # NVIDIA's driver has it again after a reboot, with the tenant's modes.
    gpus.host.reboot()
    gpus.delegate()
    assert modes(gpus) == (True, True, True, True)
    tamper(gpus.host, failing=["nvmlDeviceSetMigMode"])
    assert gpus.run("reclaim", "") == "fail"
    tamper(gpus.host, failing=[])
    gpus.do("reclaim", "")
    assert (modes(gpus), gpus.host.driver(GPU)) == ((False, False, False, False), "vfio-pci")


def test_a_card_that_was_on_vfio_from_the_start_gets_its_factory_modes(gpus):
    gpus.delegate(card())
    gpus.do("power", "", state="on")
    gpus.do("prepare", "")
    tamper(gpus.host, pending_mig=True, pending_ecc=False)
    gpus.do("reclaim", "")
    assert modes(gpus) == (False, False, True, True)


@pytest.mark.parametrize("was_woken", [False, True])
def test_the_first_tenant_of_a_card_that_was_sliced_finds_mig_off(gpus, was_woken):
    gpus.delegate(card(), elastic="mig")
    gpus.delegate()
    if was_woken:
        gpus.do("power", "", state="on")
    gpus.do("prepare", "")
    assert (modes(gpus), gpus.host.driver(GPU)) == ((False, False, True, True), "vfio-pci")
    resets = gpus.host.writes(GPU).count("reset")
    gpus.do("prepare", "")
    assert gpus.host.writes(GPU).count("reset") == resets


def test_a_card_that_had_vgpus_on_vfs_says_how_it_becomes_whole(gpus):
    gpus.delegate(card("A10", vgpu="mdev"), elastic="vgpu")
    gpus.delegate()
    assert f"`sriov-manage -d {GPU}` removes" in gpus.device().problem
    gpus.host.kernel.run(["sriov-manage", "-d", GPU], 60).check("sriov-manage")
    gpus.do("prepare", "")


@pytest.mark.parametrize("fails_from", ["the start", "the release"])
def test_a_clean_waits_while_nvml_fails(gpus, fails_from):
    gpus.delegate(card())
    tamper(gpus.host, failing=["nvmlInit"] if fails_from == "the start" else [])
    gpus.do("prepare", "")
    tamper(gpus.host, pending_mig=True, pending_ecc=False, failing=["nvmlInit"])
    assert (gpus.run("reclaim", ""), "NVML does not start" in gpus.reason) == ("defer", True)
    tamper(gpus.host, failing=[])
    gpus.do("reclaim", "")
    assert modes(gpus) == (False, False, True, True)


def test_without_nvml_a_clean_is_one_reset_and_the_card_stays_on_vfio(gpus):
    gpus.delegate(card(nvml=False))
    gpus.do("prepare", "")
    before = len(gpus.host.writes(GPU))
    gpus.do("reclaim", "")
    assert gpus.host.writes(GPU)[before:] == ["reset", "control"]


def test_a_whole_gpu_that_is_sick_is_not_offered_and_fails_its_clean(gpus):
    gpus.delegate(card())
    tamper(gpus.host, ailment="reset_required")
    assert gpus.device().fault == "it needs a reset"
    gpus.do("reset", "")
    gpus.do("prepare", "")
    tamper(gpus.host, ailment="remap_failed")
    assert (gpus.run("reclaim", ""), "bad memory" in gpus.reason) == ("fail", True)


def test_a_whole_gpu_becomes_elastic_only_once_it_is_released(gpus):
    gpus.delegate(card())
    gpus.do("prepare", "")
    gpus.start(nvidia_gpu={"address": GPU, "elastic": "mig"})
    assert (gpus.run("partition"), "still held whole" in gpus.reason) == ("defer", True)
    gpus.delegate()
    gpus.do("reclaim", "")
    gpus.delegate(elastic="mig", shapes=[20, 80])
    gpus.do("prepare", "80gb/0")
    assert gpus.host.driver(GPU) == "nvidia"
