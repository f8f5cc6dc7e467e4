"""What is refused in the files and answers that are read as typed data, and in which words."""

import json

import pytest
from oslo_config import cfg

from cyborg.cmd.startup import load_options
from cyborg.drivers.machines import helpers_registry
from cyborg.host.errors import HostError
from cyborg.objects.errors import ConfigError
from cyborg.sim import rack
from cyborg.sim.host import SimulatedHost

GPU = "0000:3b:00.0"


def described(tmp_path, device="", software=""):
    path = tmp_path / "rack.yaml"
    path.write_text(
        f"hosts:\n  a:\n    devices: [{{address: '{GPU}', ids: '10de:20b5', {device}}}]\n    {software}"
    )
    (host,) = rack.load(path)
    return host


@pytest.mark.parametrize(
    ("device", "cause"),
    [
        ("nvme: {}", "nvme: field `serial`: it is missing."),
        ("nvme: {seriel: a}", "nvme: unknown field `seriel`."),
        ("nvme: fast", "nvme: a mapping is needed."),
        ("nvme: {serial: a, offers: zeroes}", "field `offers`: a list is needed."),
        (
            "nvme: {serial: a, namespaces_mb: [1, -1]}",
            "field `namespaces_mb.1`: input should be greater than",
        ),
        ("nvme: {serial: a, spare_mb: 1.5}", "field `spare_mb`: input should be a valid integer"),
        ("nvme: {serial: a, multipath: on}", "field `multipath`: it must be true or false."),
        ("nvme: {serial: é}", "field `serial`: string should match pattern"),
        ("nvidia: {model: T5}", "field `model`: input should be 'T4', 'A10'"),
    ],
)
def test_a_mistake_inside_a_simulated_card_is_named_with_its_line(tmp_path, device, cause):
    with pytest.raises(ConfigError, match="line 3: ") as refusal:
        described(tmp_path, device)
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("group", "cause"),
    [
        ("{name: a, size_gib: 1, size: 1}", "lvm: unknown field `volume_groups.0.size`."),
        ("{name: a, size_gib: 1, volumes: {b: 2}}", "the volumes of a do not fit in it."),
        ("{name: ../a, size_gib: 1}", "field `volume_groups.0.name`: string should match pattern"),
    ],
)
def test_a_mistake_in_a_simulated_store_is_named_with_its_line(tmp_path, group, cause):
    with pytest.raises(ConfigError, match="line 4: ") as refusal:
        described(tmp_path, software=f"lvm: {{volume_groups: [{group}]}}")
    assert cause in str(refusal.value)


def test_a_rack_files_text_becomes_numbers_and_booleans_only_where_those_are_meant(tmp_path):
    (card,) = described(
        tmp_path, "nvme: {serial: 0300, multipath: True, spare_mb: 8, stops_after: null}"
    ).cards
    disk = card.inside
    assert (disk.serial, disk.multipath, disk.spare_mb, disk.stops_after) == ("0300", True, 8, None)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"addresses": [GPU], "awake": 1}, "valid boolean"),
        ({"addresses": GPU, "awake": True}, "a list is needed"),
        ({"addresses": [7], "awake": True}, "valid string"),
        ({"addresses": [GPU], "awake": True, "force": True}, "force"),
        ({"addresses": [GPU]}, "awake"),
        ([], "a mapping is needed"),
    ],
)
def test_the_privileged_helper_converts_no_argument(tmp_path, arguments, cause):
    conf = load_options(cfg.ConfigOpts(), [], default_config_files=[], default_config_dirs=[])
    registry = helpers_registry(conf, SimulatedHost(tmp_path).kernel)
    with pytest.raises(HostError, match=f"The arguments of keep_awake are malformed: .*{cause}"):
        registry.call("pci", "keep_awake", json.dumps(arguments))
