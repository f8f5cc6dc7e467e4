"""The privileged helper reads the configuration for itself, and must see in it what the agent sees."""

import os

import pytest
from oslo_config import cfg

from cyborg.cmd.startup import load_options
from cyborg.host.errors import HostError
from cyborg.privsep import sys_admin_pctxt
from cyborg.privsep._client import helper_channel

# oslo's parser takes the second device_spec for the rest of the first. The helper is given no powers.
CONFIGURATION = """\
[cyborg_sys_admin]
capabilities =
[agent]
enabled_drivers = lvm_driver
[lvm]
device_spec = {"volume_group": "first"}
 device_spec = {"volume_group": "second"}
"""


@pytest.mark.parametrize(
    ("encoding", "program"), [("utf-8", "privsep-helper"), ("utf-16", "cyborg-privsep-helper")]
)
def test_the_helper_sees_the_agents_delegation(tmp_path, monkeypatch, request, encoding, program):
    (tmp_path / "sudo").write_text('#!/bin/sh\nshift\nexec "$@"\n')
    (tmp_path / "sudo").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    (tmp_path / "cyborg.conf").write_text(CONFIGURATION, encoding, newline="\r\n")
    call = helper_channel(
        load_options(cfg.ConfigOpts(), ["--config-dir", str(tmp_path)], default_config_files=[])
    )
    request.addfinalizer(sys_admin_pctxt.stop)
    assert f"/{program} " in sys_admin_pctxt.conf.helper_command
    # Both calls are refused before any tool runs.
    for store, refusal in (("second", "is not a UUID"), ("third", "is not delegated")):
        with pytest.raises(HostError, match=refusal):
            call("lvm_driver", "why_busy", f'{{"store": "{store}", "uuid": "x"}}')
