"""The sudoers rule, the systemd units and the generator of the samples."""

import re
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from cyborg.tests.devstack.machine import BIN, CONFIGURE, CYBORG_CONF, PROJECT
from cyborg.tests.support.ports import free_port
from cyborg.tests.support.waiting import TIMEOUT

# It runs as the agent's user would, whoever runs the test.
_PRINT_HELPER_COMMAND = """
import os, sys
from oslo_config import cfg
from cyborg.cmd import machines, startup
from cyborg.privsep import sys_admin_pctxt
os.geteuid = lambda: 990
machines.configured_machine(startup.load_options(cfg.CONF, sys.argv[1:]))
print(*sys_admin_pctxt.helper_command("/tmp/tmp12345678/privsep.sock"))
"""


def as_installed_on(machine, text):
    for directory in ("/etc/cyborg", "/run/cyborg-agent"):
        text = text.replace(directory, f"{machine.root}{directory}")
    return text.replace("/usr/bin", str(BIN))


def unit_settings(machine, service, name):
    unit = as_installed_on(machine, (PROJECT / f"etc/systemd/cyborg-{service}.service").read_text())
    return re.findall(f"^{name}=(.*)", unit, re.MULTILINE)


def unit_environment(machine, service):
    for name in unit_settings(machine, service, "RuntimeDirectory"):
        (machine.root / "run" / name).mkdir(parents=True)
    return dict(setting.split("=", 1) for setting in unit_settings(machine, service, "Environment"))


def helper_command(machine, environment):
    _, *arguments = unit_settings(machine, "agent", "ExecStart")[0].split()
    command = [sys.executable, "-c", _PRINT_HELPER_COMMAND, *arguments]
    return subprocess.check_output(command, env=environment, text=True).split()


def test_the_sudoers_rule_is_word_for_word_the_command_of_the_units_agent(machine):
    machine.run(*CONFIGURE)
    shipped = PROJECT / "etc/sudoers.d/cyborg"
    subprocess.run(["visudo", "-cqf", shipped], env={"PATH": machine.settings["PATH"]}, check=True)
    (rule,) = re.findall("NOPASSWD:(.*)", shipped.read_text().replace("\\\n", ""))
    # sudo-rs refuses wildcards and regular expressions among the arguments.
    assert re.fullmatch(r"[\w /.-]+", rule)
    command = helper_command(machine, unit_environment(machine, "agent"))
    assert command == ["sudo", "-n", *as_installed_on(machine, rule).split()]
    assert (
        rule.split()
        == re.findall(r"NOPASSWD:([^`]*)", (PROJECT / "doc/install/agent.md").read_text())[0]
        .replace("\\", "")
        .split()
    )
    # Without the unit's setting, a rule for oslo.privsep's own name of the socket serves.
    assert helper_command(machine, {}) == [*command[:-1], "/tmp/tmp12345678/privsep.sock"]


def test_each_units_command_tells_systemd_that_it_is_ready_and_ends_cleanly(machine, cloud):
    machine.settings |= {"CYBORG_USE_UWSGI": "False", "CYBORG_SERVICE_PORT": free_port()}
    machine.run(*CONFIGURE)
    subprocess.run(
        [BIN / "cyborg-dbsync", "--config-file", machine.root / CYBORG_CONF, "upgrade"], check=True
    )
    started = []
    with ExitStack() as stack:
        for name in ("api", "conductor", "agent"):
            assert unit_settings(machine, name, "Type") == ["notify"]
            systemd = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
            systemd.bind("")
            systemd.settimeout(TIMEOUT)
            environment = unit_environment(machine, name)
            environment["NOTIFY_SOCKET"] = f"@{systemd.getsockname()[1:].decode()}"
            command = unit_settings(machine, name, "ExecStart")[0].split()
            process = stack.enter_context(subprocess.Popen(command, env=environment))
            stack.callback(process.kill)
            started.append((systemd, process))
        for systemd, process in started:
            assert systemd.recv(100) == b"READY=1"
            process.terminate()
        assert [process.wait(TIMEOUT) for _, process in started] == [0, 0, 0]


def test_the_generator_writes_nothing_of_this_machine(tmp_path):
    subprocess.run([sys.executable, PROJECT / "tools/samples.py", tmp_path], check=True)
    sample = (tmp_path / "cyborg.conf.sample").read_text()
    assert "#port = 6666\n" in sample
    assert "#connection = sqlite:///$state_path/cyborg.sqlite\n" in sample
    assert '#"cyborg:arq:create"' in (tmp_path / "policy.yaml.sample").read_text()
    for private in (PROJECT, sys.prefix, Path.home()):
        assert f"= {private}" not in sample
    assert f"= {socket.gethostname()}\n" not in sample
