"""Makes the calls that its argument lists to the real privileged helper, and prints each answer, in JSON."""

import json
import sys

from oslo_config import cfg

from cyborg.host.errors import HostError
from cyborg.privsep._client import HelperControl
from cyborg.tests.kernel.inside.agent import CONFIG


def _answer(control, method, *arguments):
    try:
        return getattr(control, method)(*arguments)
    except HostError as error:
        return f"{type(error).__name__}: {error}"


if __name__ == "__main__":
    cfg.CONF(["--config-file", str(CONFIG)], default_config_dirs=[])
    helper = HelperControl(cfg.CONF)
    print(json.dumps([_answer(helper, *call) for call in json.loads(sys.argv[1])]))
