"""Files give the same result however they were saved or typed, or an error with the line and the cause."""

import os
from pathlib import Path

import pytest
from oslo_config import cfg

from cyborg.api import policy
from cyborg.cmd.command_line import naming_bad_options
from cyborg.cmd.startup import load_options
from cyborg.drivers.framework import loading
from cyborg.drivers.framework.delegation import BusSurvey, Rules
from cyborg.drivers.machines import direct_machine
from cyborg.objects.errors import ConfigError
from cyborg.sim import rack
from cyborg.sim.cards import Card
from cyborg.sim.host import SimulatedHost
from cyborg.tests.support.saving import SAVED, UTF_16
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


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    host = SimulatedHost(tmp_path_factory.mktemp("host"))
    nics = [Card(address, "8086:1572", "0200", driver="i40e") for address in (NIC, OTHER_NIC)]
    host.set_cards([*(gpu(one, pci_class="0302") for one in (GPU, OTHER_GPU, EXCLUDED)), *nics])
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


REFUSED = {
    "with a byte order mark": "line 1: it starts with a byte order mark; save the file as UTF-8 without",
    "indented, as pasted from a page": "line 1: it is indented, but continues no value",
    "by PowerShell": "line 1: it is not UTF-8",
    "as big-endian UTF-16": "line 1: it is not UTF-8",
}


@pytest.mark.parametrize("how", ["--config-file", "--config-dir"])
@pytest.mark.parametrize("way", SAVED | UTF_16)
def test_cyborg_conf_delegates_the_same_however_it_is_saved_or_is_refused(delegated, way, how):
    content = (SAVED | UTF_16)[way](CLEAN)
    if way in REFUSED:
        with pytest.raises(ConfigError, match=f"cyborg.conf, {REFUSED[way]}"):
            delegated(content, how)
    else:
        assert delegated(content, how) == [NIC, GPU]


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
        ("[pci]", "[PCI]"),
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
        ("[nvidia_gpu_driver]", "[my_cards]", 5, "device_spec belongs in [amd_gpu_driver] or "),
        ("[nvidia_gpu_driver]", "#[nvidia_gpu_driver]", 5, "[agent] device_spec: there is no such option"),
        ("[nvidia_gpu_driver]\ndevice_spec", "[nvidia_gpu_drivr]\ncards", 5, "mean [nvidia_gpu_driver]?"),
        ('"product_id"', '"prodcut_id"', 5, "did you mean 'product_id'"),
        ('{"address"', "{“address”", 6, "is not JSON"),
        ("exclude_list", "exclude_lists", 8, "did you mean exclude_list?"),
        ("[pci]", "[pic]", 8, "[pic] exclude_list: there is no such option; "),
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
        ("[pci]", "[DEFAULT]\nlog_file = a$hunter2\n[pci]", 8, "Write $$"),
        ("[pci]", "[DEFAULT]\nlog_dir = $log_dir\n[pci]", 8, "[DEFAULT] log_dir"),
        ("[pci]", "\ufeff[pci]", 7, "it starts with a byte order mark"),
        ("[pci]", "\u00a0[pci]", 7, "it is indented, but continues no value"),
        ("\nexclude_list", "\n exclude_list", 8, "it is indented, but continues no value"),
        # oslo.config reads the rest of these without complaint, and would lose a line.
        ("[pci]", "\t[pci]", 7, "it is indented, so it would be part of the value of [nvidia_gpu_driver] "),
        ("[pci]", "  # The console.\n[pci]", 7, "it is indented, so"),
        ('\ndevice_spec = {"address', '\n device_spec = {"address', 6, "it is indented, so"),
        ("[nvidia_gpu_driver]", "state_dir = /x\n [nvidia_gpu_driver]", 5, "it is indented, so"),
        ("[pci]\n", "[pci]\ndevice_spec =\n ", 9, "it is indented, so"),
        ("[pci]\n", "[pci]\ndevice_spec =\n \ufeff", 9, "it is indented, so"),
        ("[pci]\nexclude_list = ", "[pci]\ndevice_spec =\n exclude_list=", 9, "it is indented, so"),
        ("[pci]\nexclude_list = ", "[pci]\ndevice_spec =\n exclude_list: ", 9, "it is indented, so"),
        ("device_addresses = ", "function_device_mappings =\n device_addresses:", 13, "it is indented"),
        ("[pci]\nexclude_list = ", "[other]\nlevels = a=b\n exclude_lists=", 9, "it is indented, so"),
        ("[pci]", "[api]\nport = 1\n password = hunter2\n[pci]", 9, "it is indented, so"),
        ("[pci]", "[oslo_policy]\npolicy_file =\n enforce_new_defaults=true\n[pci]", 9, "it is indented"),
        ("[pci]", "[ pci ]", 7, "has a space or an invisible character in its name"),
        ("[pci]", "[pci\u00a0]", 7, "invisible character"),
        ("[nvidia_gpu_driver]", "[\u200bnvidia_gpu_driver]", 4, "invisible character"),
        ("exclude_list", "\ufeffexclude_list", 8, "invisible character"),
        ("exclude_list", "exclude\u00a0list", 8, "invisible character"),
        ("[pci]", "[oslo_policy]\n\ufeffenforce_new_defaults = true\n[pci]", 8, "invisible character"),
    ],
)
def test_a_slip_in_a_delegation_is_an_error_with_its_line(delegated, clean, typed, line, cause):
    with pytest.raises(ConfigError) as refusal:
        delegated(CLEAN.replace(clean, typed))
    assert cause in refusal.value.message
    assert f"cyborg.conf, line {line}" in refusal.value.message
    assert "hunter2" not in refusal.value.message


@pytest.mark.parametrize("stray", [" ", "\t", "\u00a0", "\ufeff", "\u200b", " \ufeff", "\f"])
def test_no_stray_character_at_the_start_of_a_line_changes_the_delegation(delegated, stray):
    # Here any line can be swallowed by a value that takes any text.
    lines = CLEAN.replace("\n[", "\n[other]\nnote = text\n[").splitlines(keepends=True)
    outcomes = set()
    for number in range(len(lines)):
        try:
            outcomes.add(tuple(delegated("".join([*lines[:number], stray, *lines[number:]]))))
        except ConfigError as error:
            outcomes.add(f"cyborg.conf, line {number + 1}:" in error.message)
    assert {True} <= outcomes <= {True, (NIC, GPU)}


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


@pytest.mark.parametrize("first", ["\n  amqp=WARN,", "amqp=WARN,", "amqp=WARN"])
def test_a_value_of_several_lines_means_what_it_means_to_oslo_config(load, tmp_path, first):
    ours = load(f"[DEFAULT]\ndefault_log_levels = {first}\n  boto=INFO\ndebug = true\n")
    theirs = cfg.ConfigOpts()
    theirs.register_opt(cfg.ListOpt("default_log_levels"))
    theirs(["--config-file", str(tmp_path / "cyborg.conf")], default_config_dirs=[])
    assert (ours.default_log_levels, ours.debug) == (theirs.default_log_levels, True)
    assert "boto=INFO" in ours.default_log_levels[-1]


def test_an_error_names_the_line_that_counts_in_the_order_of_the_command_line(tmp_path):
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "conf.d/a.conf").write_text("[api]\nport = 1\n")
    (tmp_path / "last.conf").write_text("[api]\nport = 2\n\nport = many\n")
    arguments = [f"--config-dir={tmp_path}/conf.d", "--config-file", f"{tmp_path}/last.conf"]
    with pytest.raises(ConfigError, match=r"^\[api\] port: [^(]*\(\).*\(/[^;]*/last.conf, line 4\)$"):
        load_options(cfg.ConfigOpts(), arguments)


def test_an_error_finds_its_line_under_a_former_name(delegated):
    lines = '[agent]\nenabled_drivers = pci_driver\n[pci]\ndevice_spec = {"vendor_id": "10de"}\n'
    with pytest.raises(ConfigError, match=r"is not JSON.*cyborg.conf, line 5\)$"):
        delegated(lines + "passthrough_whitelist = {\n")


def test_a_pipe_gives_options_but_no_delegation(host):
    reader, writer = os.pipe()
    os.write(writer, b"[api]\nport = 7\n")
    os.close(writer)
    conf = load_options(cfg.ConfigOpts(), [f"--config-file=/dev/fd/{reader}"], default_config_dirs=[])
    os.close(reader)
    assert conf.api.port == 7
    with pytest.raises(ConfigError, match="is a pipe"):
        loading.load_drivers(conf, direct_machine(conf, host.kernel))


def test_another_encoding_and_a_huge_file_are_refused(load):
    with pytest.raises(ConfigError, match=r"cyborg\.conf, line 2: it is not UTF-8"):
        load(b"[DEFAULT]\n# G\xe9r\xe9\n")
    with pytest.raises(ConfigError, match=r"cyborg\.conf, line 1: it has NUL bytes"):
        load("[DEFAULT]\n".encode("utf-16-le"))
    with pytest.raises(ConfigError, match="at most 1048576 bytes"):
        load("#" * 2**21)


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
    for save in UTF_16.values():
        path.write_bytes(save(clean))
        with pytest.raises(ConfigError, match=r"rack\.yaml: line 1: it is not UTF-8"):
            rack.load(path)
