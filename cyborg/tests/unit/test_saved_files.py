"""Files give the same result however they were saved or typed, or an error with the line and the cause."""

import os
from pathlib import Path

import pytest
from oslo_config import cfg

from cyborg.api import policy
from cyborg.api.auth.policy_files import Enforcer
from cyborg.cmd.startup import load_options, naming_bad_options
from cyborg.drivers.framework import loading
from cyborg.drivers.framework.delegation import BusSurvey, Rules
from cyborg.drivers.framework.guard import direct_machine
from cyborg.objects.errors import ConfigError
from cyborg.sim import rack
from cyborg.sim.cards import Card
from cyborg.sim.host import SimulatedHost
from cyborg.tests.support.saving import SAVED
from cyborg.tests.support.site import GPU, OTHER_GPU, gpu

EXCLUDED, NIC, OTHER_NIC = "0000:0d:00.0", "0000:1a:00.0", "0000:1b:00.0"
CLEAN = f"""\
# Géré par l'équipe
[agent]
enabled_drivers = nvidia_gpu_driver, intel_nic_driver
[nvidia_gpu_driver]
device_spec = {{"vendor_id": "10de", "product_id": "20b5", "address": "{GPU}"}}
device_spec = {{"address": "{EXCLUDED}"}}
[pci]
exclude_list = {EXCLUDED}
[nic_devices]
enabled_nic_types = x710_static
[x710_static]
device_addresses = {NIC}
"""
POLICY = '# Géré\n"admin_api": "role:boss"\n"cyborg:arq:create": "!"\n"cyborg:arq:delete": ""\n'


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    host = SimulatedHost(tmp_path_factory.mktemp("host"))
    nics = [Card(address, "8086:1572", "0200", driver="i40e") for address in (NIC, OTHER_NIC)]
    host.set_cards([gpu(), gpu(OTHER_GPU), gpu(EXCLUDED), *nics])
    return host


@pytest.fixture
def load(tmp_path):
    def load(content, how="--config-file"):
        path = tmp_path / "cyborg.conf"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        arguments = [how, str(path if how == "--config-file" else tmp_path)]
        none = {"default_config_files": [], "default_config_dirs": []}
        return load_options(cfg.ConfigOpts(), arguments, policy.register_options, **none)

    return load


@pytest.fixture
def delegated(load, host):
    def delegated(*how):
        conf = load(*how)
        with naming_bad_options(conf):
            drivers = loading.load_drivers(conf, direct_machine(conf, host.kernel))
            survey = BusSurvey(Rules(conf, host.kernel, drivers))
        return [str(address) for address, decision in survey.decisions.items() if decision.owner]

    return delegated


@pytest.mark.parametrize("how", ["--config-file", "--config-dir"])
@pytest.mark.parametrize("way", SAVED)
def test_cyborg_conf_delegates_the_same_however_it_is_saved(delegated, way, how):
    assert delegated(SAVED[way](CLEAN), how) == [NIC, GPU]


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ('"10de"', '" 0x10DE "'),
        ('"product_id": "20b5"', '"product_id ": "20B5"'),
        (GPU, "0x3B:0.0"),
        (', "address"', ',\n    "address"'),
        (f"= {EXCLUDED}", "= 0D:00.0"),
        (f"= {EXCLUDED}", "= 00000000:0D:00.0,"),
        (f"= {EXCLUDED}", "= 0000:77:00.0 ,\n    0x0:0xd:0x0.0x0"),
        (NIC, "1A:0.0"),
        ("[pci]", "[ pci ]"),
        ("[pci]", "[PCI]"),
        ("[pci]", "\t[pci]"),
        ("[pci]", "\ufeff[pci]"),
        ("[pci]", "  # The console.\n[pci]"),
        ('\ndevice_spec = {"address', '\n device_spec = {"address'),
        ("\nexclude_list", "\n\u00a0exclude_list"),
        ("\n", "\r"),
        (" ", "\u00a0"),
        (
            "[pci]",
            '[nvme]\ndevice_spec = {"vendor_id": "144d"}\n[vgpu_nvidia-1]\ndevice_addresses = x\n[pci]',
        ),
    ],
)
def test_cyborg_conf_delegates_the_same_however_it_is_typed(delegated, clean, typed):
    assert clean in CLEAN
    assert delegated(CLEAN.replace(clean, typed)) == [NIC, GPU]


@pytest.mark.parametrize(
    ("clean", "typed", "line", "cause"),
    [
        ("device_spec", "devcie_spec", 5, "did you mean device_spec?"),
        ("device_spec", "Device-Spec", 5, "did you mean device_spec?"),
        ("device_spec", "devices", 5, "no such option"),
        ("device_spec =", "device_spec", 5, "no such option"),
        ("[nvidia_gpu_driver]", "[nvidia_gpu_drvier]", 5, "did you mean [nvidia_gpu_driver] device_spec?"),
        ("[nvidia_gpu_driver]", "[my_cards]", 5, "device_spec belongs in [amd_gpu_driver], "),
        ("[nvidia_gpu_driver]", "#[nvidia_gpu_driver]", 5, "[agent] device_spec: no driver reads this"),
        ("[nvidia_gpu_driver]\ndevice_spec", "[nvidia_gpu_drivr]\ncards", 5, "mean [nvidia_gpu_driver]?"),
        ('"product_id"', '"prodcut_id"', 5, "did you mean 'product_id'"),
        ('{"address"', "{“address”", 6, "is not JSON"),
        ("exclude_list", "exclude_lists", 8, "did you mean exclude_list?"),
        ("[pci]", "[pic]", 8, "[pic] exclude_list: no driver reads this"),
        ("[nic_devices]", f"exclude_list = {OTHER_GPU}\n[nic_devices]", 9, "it would replace line 8"),
        (f"= {EXCLUDED}", f"= {EXCLUDED}\n  {OTHER_GPU}", 8, "is not a PCI address"),
        (f"= {EXCLUDED}", "= 0d:20.0", 8, "is not a PCI address"),
        ("[nic_devices]", "[nic_device]", 10, "did you mean [nic_devices] enabled_nic_types?"),
        ("enabled_nic_types", "enable_nic_types", 10, "did you mean enabled_nic_types?"),
        ("[x710_static]", "[x710_statik]", 10, "there is no section 'x710_static'"),
        ("device_addresses", "device_address", 12, "did you mean device_addresses?"),
        ("[pci]", "[pci", 7, "must end with ]"),
        ("[pci]", "hunter2\n[pci]", 7, "No ':' or '=' found"),
        ("[pci]", "[DEFAULT]\ndebug = maybe\n[pci]", 8, "[DEFAULT] debug: Unexpected boolean value"),
    ],
)
def test_a_slip_in_a_delegation_is_an_error_with_its_line(delegated, clean, typed, line, cause):
    with pytest.raises(ConfigError) as refusal:
        delegated(CLEAN.replace(clean, typed))
    assert cause in refusal.value.message
    assert f"cyborg.conf, line {line}" in refusal.value.message
    assert "hunter2" not in refusal.value.message


@pytest.mark.parametrize("name", loading.installed_names())
def test_no_driver_overlooks_a_misspelt_or_empty_device_spec(delegated, name):
    (driver_class,) = loading.register_options(cfg.ConfigOpts(), [name])
    section = loading.spec_section(driver_class) or "pci"
    start = f"[agent]\nenabled_drivers = {name}\n"
    for slip in (f"[{section}]\ndevcie_spec = {{}}", f"[{section}x]\ndevice_spec = {{}}"):
        with pytest.raises(ConfigError, match=r"did you mean .*device_spec\?.*line 4"):
            delegated(start + slip)
    if getattr(driver_class, "delegated_by_name", name == "inspur_nvme_ssd_driver"):
        with pytest.raises(ConfigError, match=r"it is empty.*line 4"):
            delegated(f"{start}[{section}]\ndevice_spec = []")
    else:
        assert delegated(f"{start}[{section}]\ndevice_spec =") == []


def test_a_plugin_that_cannot_be_loaded_does_not_hide_a_slip(delegated, tmp_path, monkeypatch):
    (tmp_path / "old-1.dist-info").mkdir()
    (tmp_path / "old-1.dist-info/METADATA").write_text("Name: old")
    (tmp_path / "old-1.dist-info/entry_points.txt").write_text("[cyborg.accelerator.driver]\nold = gone:Old")
    monkeypatch.syspath_prepend(tmp_path)
    assert "old" in loading.installed_names()
    with pytest.raises(ConfigError, match="did you mean device_spec"):
        delegated(CLEAN.replace("device_spec", "devcie_spec"))


def test_a_value_of_several_lines_stays_one(load):
    conf = load("[DEFAULT]\ndefault_log_levels =\n  amqp=WARN,\n  boto=INFO\n  debug = true\n")
    assert (conf.default_log_levels, conf.debug) == (["amqp=WARN", "boto=INFO"], True)


def test_another_encoding_and_a_huge_file_are_refused(load):
    with pytest.raises(ConfigError, match=r"cyborg\.conf, line 2: it is not UTF-8"):
        load(b"[DEFAULT]\n# G\xe9r\xe9\n")
    with pytest.raises(ConfigError, match="at most 1048576 bytes"):
        load("#" * 2**21)


def test_a_policy_file_gives_the_same_rules_however_it_is_saved(load, tmp_path):
    conf, path = load("[oslo_policy]\npolicy_file = policy.yaml"), tmp_path / "policy.yaml"
    enforcer = Enforcer(conf)
    stray = POLICY.replace('"admin_api": "role:boss"', '" admin_api " :\u00a0 " role:boss "').encode()
    for number, content in enumerate([stray, *(save(POLICY) for save in SAVED.values())]):
        path.write_bytes(content)
        os.utime(path, (number, number))
        enforcer.load_rules()
        rules = {name: str(check) for name, check in enforcer.rules.items()}
        assert rules == {"admin_api": "role:boss", "cyborg:arq:create": "!", "cyborg:arq:delete": "@"}
        enforcer.rules["stale"] = enforcer.rules["admin_api"]
    for clean, typed, cause in [
        ('"!"', "!", "line 3: 'cyborg:arq:create' has no check"),
        ('"!"', "", "line 3: 'cyborg:arq:create' has no check"),
        ('"!"', "@", "line 3: it is not YAML"),
        ('"!"', "{role: admin}", "line 3: a check must be a string"),
        ('\n"cyborg:arq:delete', '\n\t"cyborg:arq:delete', "line 4: it is not YAML"),
    ]:
        path.write_text(POLICY.replace(clean, typed))
        with pytest.raises(ConfigError, match=f"policy.yaml, {cause}"):
            policy.Policy(conf)


def test_a_simulator_file_describes_the_same_hosts_however_it_is_saved(tmp_path):
    clean = "hosts:\n  cn1:\n    devices:\n      - address: 0000:3b:00.0\n        ids: 10de:20b5\n"
    typed = (
        clean.replace("0000:3b:00.0", "0x3B:0.0")
        .replace(": ", ":\u00a0")
        .replace("10de:20b5", "' 0x10DE:0X20B5'")
    )
    path = Path(tmp_path, "rack.yaml")
    for content in (typed.encode(), *(save(clean) for save in SAVED.values())):
        path.write_bytes(content)
        assert [(one.name, one.cards) for one in rack.load(path)] == [("cn1", [Card(GPU, "10de:20b5")])]
