"""The privileged helper reads the configuration for itself, and must see in it what the agent sees."""

import os

import pytest
from oslo_config import cfg

from cyborg.cmd.startup import load_options
from cyborg.host.errors import HostError
from cyborg.privsep import sys_admin_pctxt
from cyborg.privsep._client import helper_channel

# The helper is given no powers.
CONFIGURATION = """\
[cyborg_sys_admin]
capabilities =
[agent]
enabled_drivers = lvm_driver
[lvm]
device_spec = {"volume_group": "first"}
"""
SECOND = '[lvm]\ndevice_spec = {"volume_group": "second"}\n'


@pytest.fixture
def connect(tmp_path, monkeypatch):
    """As the systemd unit starts the agent: with one file, so that it finds the directory by default."""
    (tmp_path / "sudo").write_text('#!/bin/sh\nshift\nexec "$@"\n')
    (tmp_path / "sudo").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    (tmp_path / "cyborg.conf").write_text(CONFIGURATION, newline="\r\n")
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "conf.d/second.conf").write_text(SECOND)

    def connect():
        arguments, directories = [f"--config-file={tmp_path}/cyborg.conf"], [f"{tmp_path}/conf.d"]
        call = helper_channel(load_options(cfg.ConfigOpts(), arguments, default_config_dirs=directories))
        # It is refused before any tool runs.
        return lambda store: call("lvm_driver", "why_busy", f'{{"store": "{store}", "uuid": "x"}}')

    yield connect
    sys_admin_pctxt.stop()


def test_the_helper_sees_the_agents_delegation(connect):
    ask_about = connect()
    for store, refusal in (("first", "not a UUID"), ("second", "not a UUID"), ("third", "not delegated")):
        with pytest.raises(HostError, match=refusal):
            ask_about(store)


def test_the_same_value_wins_in_the_helper_as_in_the_agent(connect, tmp_path):
    (tmp_path / "conf.d/third.conf").write_text("[agent]\nenabled_drivers = pci_driver\n")
    with pytest.raises(HostError, match="not a UUID"):
        connect()("first")


@pytest.mark.parametrize(
    ("edited", "cause"),
    [
        ("[pci]\ndevice_spec =\n exclude_list = 3b:00.0\n", "line 3: it is indented"),
        ("[pci]\ndevice_spec =\n exclude_list=3b:00.0\n", "line 3: it is indented"),
        ("[lvm]\ndevcie_spec = {}\n", "did you mean device_spec"),
        ("[glance]\npassword hunter2\n", "line 2: No ':' or '='"),
    ],
)
def test_the_helper_refuses_a_slip_made_after_the_agent_started(connect, tmp_path, caplog, edited, cause):
    ask_about = connect()
    (tmp_path / "conf.d/second.conf").write_text(edited)
    with pytest.raises(HostError, match=f"refuses its configuration: .*{cause}") as refusal:
        ask_about("first")
    assert "second.conf" in str(refusal.value)
    assert "hunter2" not in f"{refusal.value}{caplog.text}"


def test_the_helper_connects_through_a_fixed_name_past_a_stale_link(connect, tmp_path, monkeypatch):
    link = tmp_path / "privsep.sock"
    link.symlink_to(tmp_path / "of the last run")
    monkeypatch.setenv("OS_AGENT__HELPER_SOCKET", str(link))
    with pytest.raises(HostError, match="not a UUID"):
        connect()("first")
    assert link.readlink().name == "privsep.sock"
    assert list(tmp_path.glob("privsep.sock*")) == [link]


def test_a_file_in_the_sockets_place_is_left_alone(connect, tmp_path, monkeypatch):
    monkeypatch.setenv("OS_AGENT__HELPER_SOCKET", str(tmp_path / "conf.d/second.conf"))
    with pytest.raises(HostError, match=r"does not run .*File exists.*\[agent\] helper_socket"):
        connect()("first")
    assert (tmp_path / "conf.d/second.conf").read_text() == SECOND
