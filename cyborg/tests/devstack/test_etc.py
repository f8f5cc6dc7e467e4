"""The sudoers rules, the systemd units and the generator of the samples."""

import configparser
import fnmatch
import re
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from cyborg.tests.devstack.machine import BIN, CONFIGURE, CYBORG_CONF, PROJECT, SUDOERS
from cyborg.tests.support.ports import free_port
from cyborg.tests.support.waiting import PATIENCE

_PRINT_HELPER_COMMAND = """
import sys
from oslo_config import cfg
from cyborg.cmd import machines, startup
from cyborg.privsep import sys_admin_pctxt
machines.configured_machine(startup.load_options(cfg.CONF, ["--config-file", sys.argv[1]]))
print(*sys_admin_pctxt.helper_command(sys.argv[2]))
"""


def as_installed_on(machine, text):
    return text.replace("/usr/bin", str(BIN)).replace(f"/{CYBORG_CONF}", str(machine.root / CYBORG_CONF))


def test_both_sudoers_rules_allow_the_command_that_the_agent_runs_and_no_longer_one(machine):
    machine.run(*CONFIGURE)
    example = PROJECT / "etc/sudoers.d/cyborg"
    subprocess.run(["visudo", "-cqf", example], env={"PATH": machine.settings["PATH"]}, check=True)
    # As oslo.privsep names its socket, for a service without TMPDIR.
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        arguments = [machine.root / CYBORG_CONF, f"{directory}/privsep.sock"]
        printed = subprocess.check_output(
            [sys.executable, "-c", _PRINT_HELPER_COMMAND, *arguments], text=True
        )
    command = printed.strip().removeprefix("sudo -n ")
    for rule in (machine.read(SUDOERS), as_installed_on(machine, example.read_text())):
        pattern, *ours = (
            " ".join(one.split()) for one in re.findall("NOPASSWD:(.*)", rule.replace("\\\n", ""))
        )
        assert ours in ([], [pattern.replace("/privsep-helper", "/cyborg-privsep-helper")])
        assert fnmatch.fnmatchcase(command, pattern)
        assert not fnmatch.fnmatchcase(f"{command} --config-file /tmp/mine/privsep.sock", pattern)


def test_each_units_command_tells_systemd_that_it_is_ready_and_ends_cleanly(machine, cloud):
    machine.settings |= {"CYBORG_USE_UWSGI": "False", "CYBORG_SERVICE_PORT": free_port()}
    machine.run(*CONFIGURE)
    subprocess.run(
        [BIN / "cyborg-dbsync", "--config-file", machine.root / CYBORG_CONF, "upgrade"], check=True
    )
    started = []
    with ExitStack() as stack:
        for name in ("api", "conductor", "agent"):
            unit = configparser.RawConfigParser()
            unit.read_string((PROJECT / f"etc/systemd/cyborg-{name}.service").read_text())
            assert unit["Service"]["Type"] == "notify"
            systemd = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
            systemd.bind("")
            systemd.settimeout(PATIENCE)
            environment = {"NOTIFY_SOCKET": f"@{systemd.getsockname()[1:].decode()}"}
            command = as_installed_on(machine, unit["Service"]["ExecStart"]).split()
            process = stack.enter_context(subprocess.Popen(command, env=environment))
            stack.callback(process.kill)
            started.append((systemd, process))
        for systemd, process in started:
            assert systemd.recv(100) == b"READY=1"
            process.terminate()
        assert [process.wait(PATIENCE) for _, process in started] == [0, 0, 0]


def test_the_generator_writes_nothing_of_this_machine(tmp_path):
    subprocess.run([sys.executable, PROJECT / "tools/samples.py", tmp_path], check=True)
    sample = (tmp_path / "cyborg.conf.sample").read_text()
    assert "#port = 6666\n" in sample
    assert "#connection = sqlite:///$state_path/cyborg.sqlite\n" in sample
    assert '#"cyborg:arq:create"' in (tmp_path / "policy.yaml.sample").read_text()
    for private in (PROJECT, sys.prefix, Path.home()):
        assert f"= {private}" not in sample
    assert f"= {socket.gethostname()}\n" not in sample
