"""Files that release 19 wrote on a host open whole, and are written back in the same form.

recorded/release_19.json has their text, by kind, as that release's agents and simulator wrote it.
"""

import json
from dataclasses import fields
from functools import partial
from pathlib import Path

import pytest
from oslo_config import cfg

from cyborg import conf as options
from cyborg.agent.state.file import StateFile
from cyborg.agent.state.loaded_images import LoadedImageRecord
from cyborg.common.serialisation import from_json, to_json
from cyborg.drivers.fpga import base as fpga
from cyborg.drivers.fpga import flash, xilinx
from cyborg.drivers.fpga import intel as intel_fpga
from cyborg.drivers.gpu import intel as intel_gpu
from cyborg.drivers.gpu.nvidia.slicing.ledger import SliceLedger
from cyborg.drivers.gpu.nvidia.software.nvml import Modes
from cyborg.drivers.nic import ddp
from cyborg.drivers.nic import driver as nic
from cyborg.drivers.storage.nvme.ledger import DiskRecord, Sighting
from cyborg.drivers.storage.spdk import driver as spdk
from cyborg.drivers.support.records import Records
from cyborg.host.errors import HostError
from cyborg.objects.errors import ConfigError
from cyborg.sim import hardware
from cyborg.sim.cards import Card
from cyborg.sim.hardware import lvm
from cyborg.sim.hardware.nvidia import gpu
from cyborg.sim.hardware.nvme import drive
from cyborg.sim.hardware.spdk import state as spdk_target
from cyborg.tests.support.damage import DAMAGES, damage

WRITTEN = json.loads((Path(__file__).parent / "recorded/release_19.json").read_text())
RECORDS = {
    "bitstreams": dict[str, list[str]],
    "ddp": ddp._Profile,
    "intel-gpu-layouts": intel_gpu._Layout,
    "intel_fpga_driver": fpga._Seen,
    "intel_fpga_flash": flash._Write,
    "intel_fpga_loads": intel_fpga._LastLoad,
    "loaded": LoadedImageRecord,
    "nics": nic._AsFound,
    "nvidia-modes": Modes,
    "nvidia-slices": SliceLedger,
    "nvme": DiskRecord,
    "nvme-addresses": Sighting,
    "nvme-host-uses": str,
    "nvme-inherited": str,
    "spdk": spdk._Chosen,
    "xilinx_fpga_driver": fpga._Seen,
    "xilinx_fpga_handles": xilinx._HandedOut,
}
ADDED_SINCE = {"ddp": ',"interface_index":""', "nvidia-slices": ',"compute":null,"is_alternative":false'}
SIMULATOR = {
    "groups.json": dict[str, lvm.Group],
    "nvidia.json": gpu.State,
    "nvme": drive.State,
    "spdk": spdk_target.State,
}


def records_with(directory, name, text):
    conf = cfg.ConfigOpts()
    options.register(conf)
    conf([], default_config_files=[], default_config_dirs=[])
    conf.set_override("state_dir", str(directory), "agent")
    path = directory / "records" / name / "key.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return Records(conf, name, RECORDS[name]), path


@pytest.mark.parametrize("name", RECORDS)
def test_a_drivers_record_keeps_its_form(tmp_path, name):
    for text in WRITTEN[f"records/{name}"]:
        records, path = records_with(tmp_path, name, text)
        record = records.get("key")
        path.unlink()
        records.put("key", record)
        assert path.read_text().replace(ADDED_SINCE.get(name, ""), "") == text


def test_the_agents_state_keeps_its_form(tmp_path):
    path = tmp_path / "state.json"
    for text in WRITTEN["state.json"]:
        path.write_text(text)
        file = StateFile(tmp_path)
        path.unlink()
        file.commit()
        file.close()
        expected = json.loads(text)
        added = dict.fromkeys(("consumer", "tenancy", "set_uuid", "set_addresses"))
        expected["notes"] = [{**added, **one} for one in expected["notes"]]
        assert json.loads(path.read_text()) == expected


@pytest.mark.parametrize("how", DAMAGES)
def test_a_damaged_file_is_kept_and_refused_with_the_remedy_and_never_counts_as_absent(tmp_path, how):
    for name in RECORDS:
        records, path = records_with(tmp_path, name, WRITTEN[f"records/{name}"][0])
        damage(path, how)
        for read in (partial(records.get, "key"), records.all):
            with pytest.raises(HostError, match=f"{path} cannot be used: .* remove the file, and clean"):
                read()
    path = tmp_path / "state.json"
    path.write_text(WRITTEN["state.json"][0])
    damage(path, how)
    damaged = path.read_bytes()
    with pytest.raises(ConfigError, match=f"{path} cannot be used: .* If it is damaged, move it away"):
        StateFile(tmp_path)
    assert path.read_bytes() == damaged


def without_new_fields(now, written):
    if not (isinstance(now, dict) and isinstance(written, dict)):
        return now
    return {key: without_new_fields(value, written[key]) for key, value in now.items() if key in written}


def test_a_simulated_host_keeps_its_form():
    hardware.load()
    for text in WRITTEN["simulator/card.json"]:
        written = json.loads(text)
        now = {one.name: one.default for one in fields(Card)} | json.loads(Card.from_json(text).to_json())
        assert without_new_fields(now, written) == written
    for name, kind in SIMULATOR.items():
        for text in WRITTEN[f"simulator/{name}"]:
            written = json.loads(text)
            assert without_new_fields(json.loads(to_json(from_json(text, kind))), written) == written


def test_a_disks_record_may_have_a_later_releases_field_but_no_value_of_another_type(tmp_path):
    written = json.loads(WRITTEN["records/nvme"][0])
    records, _ = records_with(tmp_path, "nvme", json.dumps({**written, "later": 1}))
    assert records.get("key").address == written["address"]
    for value in (1, "true"):
        records, _ = records_with(tmp_path, "nvme", json.dumps({**written, "was_cleaned": value}))
        with pytest.raises(
            HostError, match="cannot be used: field `was_cleaned`: input should be a valid bool"
        ):
            records.get("key")


def test_a_holder_record_that_is_not_fully_understood_stops_the_agent_and_is_kept(tmp_path):
    written = next(one for one in map(json.loads, WRITTEN["state.json"]) if one["notes"])
    written["notes"][0]["later"] = 1
    path = tmp_path / "state.json"
    path.write_text(json.dumps(written))
    with pytest.raises(ConfigError, match=r"state\.json cannot be used: unknown field `notes\.0\.later`"):
        StateFile(tmp_path)
    assert json.loads(path.read_text()) == written
