"""Makes the calls that its argument lists to the real privileged helper, and prints each answer, in JSON."""

import json
import sys

from oslo_config import cfg

from cyborg.cmd.startup import load_options
from cyborg.drivers.machines import machine_with_helper
from cyborg.host.errors import HostError
from cyborg.host.kernel import Kernel
from cyborg.privsep._client import helper_channel
from cyborg.tests.kernel.inside.agent import CONFIG


def _answer(control, method, *arguments):
    try:
        return getattr(control, method)(*arguments)
    except HostError as error:
        return f"{type(error).__name__}: {error}"


if __name__ == "__main__":
    load_options(cfg.CONF, ["--config-file", str(CONFIG)])
    helper = machine_with_helper(cfg.CONF, Kernel(), helper_channel(cfg.CONF)).control
    print(json.dumps([_answer(helper, *call) for call in json.loads(sys.argv[1])]))
