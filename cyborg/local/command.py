"""cyborg-local: the whole system on one machine, with no other service."""

import argparse
import os
import shlex
import signal
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import yaml

from cyborg.common.files import own_directory
from cyborg.common.ports import check_port_is_free
from cyborg.local.placement_child import LOOPBACK, PlacementChild
from cyborg.objects.errors import ConfigError, CyborgError
from cyborg.sim import rack

_CLOUD = "cyborg-local"


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def _parse_arguments() -> argparse.Namespace:
    state_home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    parser = argparse.ArgumentParser(
        description="Run Cyborg and Placement on loopback, without authentication."
    )
    add = parser.add_argument
    add(
        "--state-dir",
        metavar="DIR",
        type=Path,
        default=state_home / "cyborg-local",
        help="default: %(default)s",
    )
    add("--port", metavar="N", type=_port, default=6666, help="default: %(default)s; 0 picks a free one")
    add(
        "--placement-port",
        metavar="N",
        type=_port,
        default=8778,
        help="default: %(default)s; 0 picks a free one",
    )
    add(
        "--simulate",
        metavar="FILE",
        type=Path,
        nargs="?",
        const=rack.DEFAULT_RACK,
        help="manage simulated hosts, not this machine",
    )
    add("--config-file", metavar="F", action="append", default=[], help="a cyborg.conf; repeatable")
    return parser.parse_args()


def _write_clouds_file(path: Path, api_url: str, placement_url: str) -> None:
    cloud = {
        "auth_type": "admin_token",
        "auth": {"token": "admin", "endpoint": f"{api_url}/v2"},
        "accelerator_endpoint_override": f"{api_url}/v2",
        "placement_endpoint_override": placement_url,
    }
    path.write_text(yaml.safe_dump({"clouds": {_CLOUD: cloud}}))


def _greeting(api_url: str, placement_url: str, clouds_file: Path, log_path: Path) -> str:
    return f"""Cyborg is ready. Ctrl-C stops it.
  API        {api_url}/v2
  Placement  {placement_url}
  Log        {log_path}

Paste these into another terminal:
  export PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH"
  export OS_CLIENT_CONFIG_FILE={shlex.quote(str(clouds_file))} OS_CLOUD={_CLOUD}
  openstack accelerator device list
  openstack accelerator device profile create --group resources:CUSTOM_PCI=1 one-card
  openstack accelerator claim create one-card
"""


def _run(stack: ExitStack, arguments: argparse.Namespace) -> None:
    hosts = rack.load(arguments.simulate) if arguments.simulate else None
    state_dir = arguments.state_dir.resolve()
    stack.enter_context(own_directory(state_dir, "--state-dir"))
    check_port_is_free(LOOPBACK, arguments.port, "--port")
    check_port_is_free(LOOPBACK, arguments.placement_port, "--placement-port")
    placement = PlacementChild(state_dir / "placement", arguments.placement_port)
    stack.callback(placement.stop)
    # Imported only now, so that it loads while Placement does.
    from cyborg.local.embedded import Embedded

    embedded = Embedded(stack, state_dir, arguments.config_file, placement)
    api_url = embedded.start(arguments.port, hosts)
    _write_clouds_file(state_dir / "clouds.yaml", api_url, placement.url)
    print(_greeting(api_url, placement.url, state_dir / "clouds.yaml", embedded.log_path), flush=True)
    while placement.is_running():
        time.sleep(1)
    raise ConfigError(f"Placement has ended; see {placement.log_path}.")


def main() -> None:
    arguments = _parse_arguments()
    for name in (signal.SIGTERM, signal.SIGINT):
        signal.signal(name, signal.default_int_handler)
    try:
        with ExitStack() as stack:
            _run(stack, arguments)
    except CyborgError as error:
        sys.exit(f"error: {error.detail}")
    except KeyboardInterrupt:
        print("Stopped.")
