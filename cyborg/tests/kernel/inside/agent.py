"""cyborg-agent as an operator runs it: as a user of its own, who may start only the helper with sudo."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import cyborg

USER, USER_ID = "cyborg", 990
HOME = Path("/var/lib/cyborg")
CONFIG = Path("/etc/cyborg/cyborg.conf")
_ETC = Path(cyborg.__file__).parents[1] / "etc"
_PROGRAMS = Path(sys.executable).parent
_ACCOUNT_FILES = {
    "/etc/passwd": f"root::0:0::/root:/bin/sh\n{USER}::{USER_ID}:{USER_ID}::{HOME}:/bin/false\n",
    "/etc/group": f"root::0:\n{USER}::{USER_ID}:\n",
    "/etc/hosts": "127.0.0.1 localhost guest\n",
    "/etc/pam.d/sudo": "auth required pam_deny.so\naccount required pam_permit.so\n"
    "session required pam_permit.so\n",
}
_processes = []


def _unit_settings(name):
    return re.findall(f"^{name}=(.*)", (_ETC / "systemd/cyborg-agent.service").read_text(), re.MULTILINE)


def install(config):
    shipped_rule = (_ETC / "sudoers.d/cyborg").read_text()
    sudoers = shipped_rule.replace("/usr/bin/", f"{_PROGRAMS}/")
    for name, text in {**_ACCOUNT_FILES, "/etc/sudoers": sudoers, CONFIG: config}.items():
        path = Path(name)
        path.parent.mkdir(exist_ok=True)
        path.unlink(missing_ok=True)
        path.write_text(text)
    # Python and the project may be below a private home directory.
    for place in (sys.executable, Path(sys.executable).resolve(), cyborg.__file__):
        for directory in Path(place).parents:
            if (mode := directory.stat().st_mode) & 0o005 != 0o005:
                directory.chmod(mode | 0o005)


def _as_user(program, *arguments, **options):
    """As systemd would, by the shipped unit."""
    for name in _unit_settings("RuntimeDirectory"):
        Path("/run", name).mkdir(mode=0o700, exist_ok=True)
        os.chown(Path("/run", name), USER_ID, USER_ID)
    variables = dict(setting.split("=", 1) for setting in _unit_settings("Environment"))
    return subprocess.Popen(
        [_PROGRAMS / program, *arguments],
        user=USER_ID,
        group=USER_ID,
        extra_groups=[],
        cwd="/",
        env={"HOME": str(HOME), "PATH": "/usr/bin:/usr/sbin", **variables},
        stdin=subprocess.DEVNULL,
        **options,
    )


def start():
    with Path("/run/lab/agent.log").open("a") as log:
        _processes.append(_as_user("cyborg-agent", "--config-file", CONFIG, stdout=log, stderr=log))


def kill():
    _processes[-1].kill()
    _processes[-1].wait()


def ask_helper(calls):
    asker = _as_user("python", "-m", f"{__package__}.ask_helper", json.dumps(calls), stdout=subprocess.PIPE)
    with asker:
        # The helper logs there too, until it has connected.
        return json.loads(next(line for line in asker.stdout if line.startswith(b"[")))


def sudo_allows(arguments):
    """Whether the user may run the helper with these arguments. Nothing is run."""
    command = ["-n", "-l", _PROGRAMS / "privsep-helper", *arguments]
    return _as_user("/usr/bin/sudo", *command, stdout=subprocess.DEVNULL).wait() == 0


def is_running():
    return _processes[-1].poll() is None
