"""A machine on which the plugin runs: a directory, and the variables that DevStack would have set."""

import configparser
import os
import pwd
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from cyborg.tests.support.ports import LOOPBACK, free_port
from cyborg.tests.support.waiting import TIMEOUT

PROJECT = Path(__file__).parents[3]
BIN = Path(sys.executable).parent
CONFIGURE = ("pre-install", "install", "post-config")
STACK = (*CONFIGURE, "extra", "test-config")
CYBORG_CONF = "etc/cyborg/cyborg.conf"
NOVA_CONF = "etc/nova/nova.conf"
CELL_CONF = "etc/nova/nova_cell1.conf"
TEMPEST_CONF = "tempest.conf"
UNSAFE_INTERRUPTS = "sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts"
COMPUTE_NODE = {"ENABLED_SERVICES": "n-cpu", "DISABLED_SERVICES": "cyborg-api,cyborg-cond"}
PASSWORD = "service-secret"

_FILES = {
    NOVA_CONF: "[filter_scheduler]\nenabled_filters = ComputeFilter\n",
    CELL_CONF: "",
    TEMPEST_CONF: "",
    UNSAFE_INTERRUPTS: "N\n",
    "localrc": "",
}


class Machine:
    def __init__(self, root, **settings):
        self.root = root
        self._processes = set()
        for name, content in _FILES.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(content)
        (root / "tmp").mkdir()
        self.settings = {
            "ROOT": root,
            "HOME": root,
            "TMPDIR": root / "tmp",
            "BIN": BIN,
            "PATH": f"{BIN}:{os.environ['PATH']}:/usr/sbin",
            "DISTRIBUTION": "ubuntu",
            "ENABLED_SERVICES": "key,placement-api,g-api,n-api,n-cpu,tempest",
            "STACK_USER": pwd.getpwuid(os.getuid()).pw_name,
            "DEST": root / "opt/stack",
            "GIT_BASE": "https://git.example",
            "REGION_NAME": "one",
            "SERVICE_HOST": "127.0.0.1",
            "SERVICE_LISTEN_ADDRESS": "127.0.0.1",
            "SERVICE_PROTOCOL": "http",
            "SERVICE_PASSWORD": PASSWORD,
            "SERVICE_DOMAIN_NAME": "Default",
            "SSL_BUNDLE_FILE": root / "ca-bundle.pem",
            # Nothing listens there, which keystonemiddleware bears.
            "MEMCACHE_SERVERS": f"{LOOPBACK}:{free_port()}",
            "SERVICE_TIMEOUT": TIMEOUT,
            "API_WORKERS": 1,
            "ENABLE_DEBUG_LOG_LEVEL": True,
            "KEYSTONE_SERVICE_URI": "http://keystone.example/identity",
            "DATABASE_URL": f"sqlite:///{root}/NAME.sqlite",
            "TRANSPORT_URL": "rabbit://rabbit.example/",
            "NOVA_CONF_DIR": root / "etc/nova",
            "NOVA_CONF": root / NOVA_CONF,
            "TEMPEST_CONFIG": root / TEMPEST_CONF,
            "CYBORG_CONF_DIR": root / "etc/cyborg",
            "CYBORG_STATE_PATH": root / "var/lib/cyborg",
            **settings,
        }

    def run(self, *phases):
        result = self._run(phases)
        assert result.returncode == 0, result.stderr + self.logs()

    def refusal(self, *phases):
        result = self._run(phases)
        assert result.returncode != 0
        return result.stderr

    def calls(self, *prefix):
        """The remaining arguments of each call that begins with these words."""
        log = self.root / "calls"
        calls = [line.split("\t") for line in log.read_text().splitlines()] if log.exists() else []
        return [call[len(prefix) :] for call in calls if tuple(call[: len(prefix)]) == prefix]

    def read(self, name):
        return (self.root / name).read_text().strip()

    def ini(self, name):
        parser = configparser.RawConfigParser(default_section="none")
        parser.read_string(self.read(name))
        return {section: dict(parser[section]) for section in parser.sections()}

    def logs(self):
        return "".join(log.read_text() for log in self.root.glob("*.log"))

    def running(self):
        """The processes that the plugin started, and their children, which have not ended."""
        running = set()
        for process in self._processes:
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    running |= {process, *process.children(recursive=True)}
        self._processes = running
        return running

    def close(self):
        for process in self.running():
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def _run(self, phases):
        self.running()
        command = ["bash", Path(__file__).with_name("run_phases.sh"), PROJECT / "devstack", *phases]
        environment = {name: str(value) for name, value in self.settings.items()}
        try:
            return subprocess.run(command, env=environment, cwd=self.root, capture_output=True, text=True)
        finally:
            for pid_file in self.root.glob("*.pid"):
                with suppress(psutil.NoSuchProcess):
                    self._processes.add(psutil.Process(int(pid_file.read_text())))
