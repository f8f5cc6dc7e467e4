"""cyborg-manage check-config"""

import re
from pathlib import Path

import pytest

from cyborg.tests.manual.reader import blocks
from cyborg.tests.programs.forked import refusal, run

ROOT = Path(__file__).parents[3]
# What is wrong with a line follows its #>.
CONFIGURATION = """\
[DEFAULT]
periodic_interval = often #> error: [DEFAULT] periodic_interval: invalid literal
transport_url = rabbit://u:pa$hunter2@127.0.0.1/ #> error: [DEFAULT] transport_url: a $ in it
thread_pool_size = 10 #> note: [DEFAULT] thread_pool_size: Cyborg 17's files have it, and it has no effect
bind_timout = 5 #> warning: [DEFAULT] bind_timout: there is no such option, so it is ignored; did you mean bind_timeout?
leak_grace = 5 #> warning: [DEFAULT] leak_grace: there is no such option, so it is ignored; leak_grace belongs in [conductor].
rpc_response_timeout = 30
[databse] #> warning: [databse]: there is no such section, so it is ignored; did you mean [database]?
connection = sqlite://
[api]
port = 1 #> warning: [api] port: line 12 replaces it.
port = 66666 #> error: [api] port: Should be less than or equal to 65535
[conductor]
automated_clean = true #> note: [conductor] automated_clean: Cyborg 17's files have it
[service_catalog] #> note: [service_catalog]: Cyborg 17's files have it
username = cyborg
[nova]
password = hunter2 #> warning: [nova] password: it is ignored, unless this section has an auth_type
[placement]
auth_type = password
auth_url = http://127.0.0.1:1/v3
usrname = cyborg #> warning: [placement] usrname: there is no such option, so it is ignored; did you mean username?
[oslo_messaging_rabbit]
heartbeat_rate = fast #> error: [oslo_messaging_rabbit] heartbeat_rate: invalid literal
[cyborg_sys_admin]
helper_command = sudo privsep-helper
user = root # Not cyborg. #> warning: [cyborg_sys_admin] user: a # or ; after a value is part of it
[agent]
enabled_drivers = nvidia_gpu_driver, lvm_driver, mdev_driver
[nvidia_gpu_driver]
devcie_spec = {"address": "3b:00.0"} #> error: [nvidia_gpu_driver] devcie_spec: there is no such option; did you mean device_spec?
[lvm]
device_spec = {"volume_group": "one"}
device_spec = {"volume_groups": "two"} #> error: [lvm] device_spec: in '{"volume_groups": "two"}', the key
[mdev]
device_spec = {"address": "3b:00.0", "mdev_type": "a"}
[pci]
passthrough_whitelist = {"vendor_id": "10de"} #> warning: [pci] passthrough_whitelist: no driver in [agent]
exclude_list = 3b #> error: [pci] exclude_list: '3b' is not a PCI address
[vgpu_nvidia-230] #> warning: [vgpu_nvidia-230]: it is ignored, since no enabled driver finds it in [gpu_devices]
device_addresses = 3b:00.0
"""  # noqa: E501
POLICY = """\
"ours": "role:boss"
"cyborg:arq:creat": "!" #> warning: 'cyborg:arq:creat': there is no such rule, so it has no effect; did you mean cyborg:arq:create?
"cyborg:arq:update": "role: admin" #> warning: 'cyborg:arq:update': 'role: admin' cannot be understood
"cyborg:arq:delete": "rule:ours or rule:admin_apii" #> warning: 'cyborg:arq:delete': rule:admin_apii is not defined
"cyborg:arq:get_one": "!" #> warning: 'cyborg:arq:get_one': line 6 replaces it.
"cyborg:arq:get_one": "not role:a and (rule:ours or !)"
"""  # noqa: E501


def check(directory, *arguments):
    return run(directory, "cyborg-manage", *(arguments or ("--config-file", "cyborg.conf")), "check-config")


def test_every_mistake_is_told_at_once_with_its_file_and_line(tmp_path):
    expected = []
    for name, annotated in (("cyborg.conf", CONFIGURATION), ("policy.yaml", POLICY)):
        (tmp_path / name).write_text(re.sub(" #> .*", "", annotated), newline="\r\n")
        for number, line in enumerate(annotated.splitlines(), 1):
            if said := line.partition(" #> ")[2]:
                expected.append(f"{tmp_path / name}, line {number}: {said}")
    result = check(tmp_path)
    *lines, summary = result.stdout.splitlines()
    assert [line[: len(start)] for line, start in zip(lines, expected, strict=False)] == expected
    assert (len(lines), result.returncode, result.stderr) == (len(expected), 1, "")
    assert summary.endswith("Errors: 7, warnings: 13, notes: 3.")
    assert "hunter2" not in result.stdout


def test_the_manuals_files_and_the_samples_are_clean_and_nothing_is_made(tmp_path):
    controller, compute = (one for one in blocks("doc/install/install.md", "ini") if "cyborg.conf" in one)
    directory = tmp_path / "etc"
    directory.mkdir()
    (directory / "1.conf").write_text(controller)
    (directory / "2.conf").write_text(compute)
    (directory / "3.conf").write_text((ROOT / "etc/cyborg/cyborg.conf.sample").read_text())
    (directory / "4.conf").write_text(
        f"[DEFAULT]\nstate_path = {tmp_path}\ntransport_url = rabbit://127.0.0.1:1/\nlog_dir = $state_path\n"
        "[database]\nconnection = sqlite:///$state_path/cyborg.sqlite\n"
        "[service_credentials]\nauth_url = http://127.0.0.1:1/v3\n"
    )
    rules = (ROOT / "etc/cyborg/policy.yaml.sample").read_text()
    (directory / "policy.yaml").write_text(re.sub('^#"', '"', rules, flags=re.MULTILINE))
    result = check(tmp_path, "--config-dir", directory)
    assert (result.returncode, result.stdout.splitlines()[:-1]) == (0, [])
    assert {path.name for path in tmp_path.iterdir()} == {"etc", "stdout", "stderr"}

    (directory / "5.conf.txt").touch()
    result = check(tmp_path, "--config-dir", directory)
    assert (result.returncode, "its name must end in .conf" in result.stdout) == (3, True)


def test_no_file_at_all_is_not_a_clean_one(tmp_path):
    assert "No cyborg.conf was found" in refusal(
        tmp_path, "cyborg-manage", "--config-dir", ".", "check-config"
    )


def test_only_a_compute_hosts_file_may_lack_a_database(tmp_path):
    (tmp_path / "cyborg.conf").write_text("[agent]\nenabled_drivers = fake_driver\n")
    assert check(tmp_path).returncode == 0
    (tmp_path / "cyborg.conf").write_text("[api]\nport = 6666\n")
    assert check(tmp_path).stdout.startswith("error: [database] connection: ")


@pytest.mark.parametrize(
    "line", ["host = cn1  # checked", "periodic_interval = 5 ; seconds", "debug = true # for now"]
)
def test_a_value_that_a_comment_spoils_is_blamed_on_the_comment(tmp_path, line):
    (tmp_path / "cyborg.conf").write_text(f"[DEFAULT]\n{line}\nstate_path = {tmp_path}\n")
    cause, result = f"[DEFAULT] {line.split()[0]}: a # or ; after a value is part of it.", check(tmp_path)
    assert (result.returncode, cause in result.stdout + result.stderr) == (1, True)
    assert refusal(tmp_path, "cyborg-conductor", "--config-file", "cyborg.conf").startswith(f"error: {cause}")


@pytest.mark.parametrize(
    ("later", "status", "said"),
    [
        ("", 3, "nova.conf sets resume_guests_state_on_host_boot"),
        ("[DEFAULT]\nresume_guests_state_on_host_boot = false\n", 0, "warnings: 0, notes: 0"),
        ("password hunter2\n", 0, "note: Nova's configuration cannot be parsed"),
    ],
)
def test_a_nova_that_would_resume_guests_without_their_cards_is_found(tmp_path, later, status, said):
    (directory := tmp_path / "host/etc/nova/nova.conf.d").mkdir(parents=True)
    directory.with_name("nova.conf").write_text("[DEFAULT]\nresume_guests_state_on_host_boot = True\n")
    (directory / "later.conf").write_text(later)
    (tmp_path / "cyborg.conf").write_text(
        f"[agent]\nenabled_drivers = fake_driver\nsimulated_host = {tmp_path}/host\n"
    )
    result = check(tmp_path)
    assert (result.returncode, said in result.stdout, "hunter2" in result.stdout) == (status, True, False)
