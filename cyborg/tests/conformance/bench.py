"""An agent's own parts on a rig, given their tasks by the test instead of by a conductor."""

import json
from collections import defaultdict

from oslo_config import cfg

from cyborg import conf as options
from cyborg.agent.manager import DeviceManager
from cyborg.agent.state.overlap import function_of
from cyborg.conf import clients
from cyborg.drivers.framework.loading import register_options
from cyborg.drivers.machines import direct_machine
from cyborg.objects.names import new_uuid
from cyborg.objects.tasks import Task


class Bench:
    def __init__(self, kernel, state_directory):
        self.uuids = defaultdict(new_uuid)
        self._kernel = kernel
        self._state_directory = state_directory
        self._devices = None

    def start(self, options_by_section=None, /, **specs):
        """Start or restart, with each named driver's specs, as in `start(pci=[{...}])`."""
        self.stop()
        conf = cfg.ConfigOpts()
        options.register(conf)
        clients.register(conf)
        conf([], default_config_files=[], default_config_dirs=[])
        conf.set_override("enabled_drivers", [f"{section}_driver" for section in specs], "agent")
        conf.set_override("probe_timeout", 60, "agent")
        conf.set_override("state_dir", str(self._state_directory), "agent")
        register_options(conf, conf.agent.enabled_drivers)
        for name, given in specs.items():
            if given:
                conf.set_override(
                    "device_spec", [json.dumps(given)], name if name in conf else f"{name}_driver"
                )
        for section, values in (options_by_section or {}).items():
            for option, value in values.items():
                conf.set_override(option, value, section)
        machine = direct_machine(conf, self._kernel)
        self.control = machine.control
        self._devices = DeviceManager(conf, machine)
        self._devices.restorer.restore_all()

    def stop(self):
        if self._devices:
            self._devices.close()

    def scan(self):
        return self._devices.scanner.scan()

    def device(self):
        (device,) = self.scan().devices
        return device

    def offered(self):
        """The keys of the handles on offer."""
        return [
            one.key
            for part in self.device().deployables
            for one in part.handles
            if not (one.withheld or one.companion)
        ]

    def run(
        self, action, *keys, holder="blue", force=False, amount=1, bitstream=None, device=None, **arguments
    ):
        """The outcome: succeed, defer or fail. `reason` then says why."""
        device = device or self.device()
        task = Task(
            operation_uuid=new_uuid(),
            token=new_uuid(),
            action=action,
            holder=holder,
            driver=device.driver,
            device=device.identity,
            handles={key: self.uuids[key] for key in keys},
            arguments=arguments,
            forced=list(keys) if force else [],
            released=[holder] if action == "reclaim" else [],
            discard_holders=["blue"] if force else None,
            amount=amount,
            bitstream=bitstream,
        )
        outcome = self._devices.runner.run(task).outcome
        self.reason, self.attachment = outcome.reason, outcome.attachment
        return outcome.event.value

    def do(self, action, *keys, **details):
        assert self.run(action, *keys, **details) == "succeed", self.reason

    def attachable(self, key):
        """What a tenant opens: a function's address, or an mdev's UUID."""
        return function_of(self.device().handle(key)) or self.uuids[key]
