"""Cleaning a GPU that a tenant had whole: its memory, and the modes that it stores."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

from oslo_config import cfg

from cyborg.drivers.gpu.nvidia.options import WholeTerms
from cyborg.drivers.gpu.nvidia.software.nvml import Facts, Modes
from cyborg.drivers.gpu.nvidia.whole.actions import Means, Visit, WholeActions
from cyborg.drivers.support.records import Records
from cyborg.host.errors import DeviceUnavailable, HostError, InUse

LOG = logging.getLogger(__name__)
_OFF = "off"
_ONLY_RESET = "not scrubbed, and modes not checked"
_NO_ECC = "it has no ECC, without which NVIDIA's driver is not known to scrub it"


class BoundModes:
    """The modes that each card had at its last bind, by the card's key."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.modes = Records(conf, "nvidia-modes", Modes)
        self.confidential = Records(conf, "nvidia-confidential-modes", str)


@dataclass(frozen=True, slots=True)
class WholeGpu:
    address: str
    card_key: str
    terms: WholeTerms
    actions: WholeActions
    bound: BoundModes

    def why_withheld(self, facts: Facts | None) -> str | None:
        """`facts` is None unless the GPU is on NVIDIA's driver."""
        if self.terms.allow_reset_only:
            return None
        means = self._means(facts)
        return means.ways_out if means.has_neither else None

    def clean(self, reset: Callable[[], None], announce: Callable[[str], None]) -> bool:
        """Whether it is fit for a tenant. One that is withheld is only reset, so that its release ends."""
        announce("reset")
        reset()
        means = self._means(None)
        if means.has_neither:
            announce(_ONLY_RESET)
            return self.terms.allow_reset_only
        _Clean(self, means, reset, announce).run()
        return True

    @property
    def wanted_confidential_mode(self) -> str | None:
        return self.terms.confidential or self.bound.confidential.get(self.card_key)

    @property
    def wanted_ecc(self) -> bool | None:
        """None for the factory's: what a card without a record has now may be a tenant's doing."""
        if self.terms.ecc is not None:
            return self.terms.ecc
        return (self.bound.modes.get(self.card_key) or Modes()).ecc

    def _means(self, facts: Facts | None) -> Means:
        means = self.actions.means(self.address)
        modes = facts.modes if facts and not facts.unknown else self.bound.modes.get(self.card_key)
        if means.why_no_driver or not means.why_no_tools:
            return means
        if self.wanted_confidential_mode not in (None, _OFF):
            return replace(means, why_no_driver="NVIDIA's driver cannot set its confidential mode")
        if modes and modes.ecc is None and not self.terms.allow_reset_only:
            return replace(means, why_no_driver=_NO_ECC)
        return replace(means, why_no_driver=facts.why_blind if facts else None)


class _Clean:
    """The steps after the first reset.

    If the host has both gpu-admin-tools and NVIDIA's driver, the first scrubs the GPU, and the second puts
    its modes back and checks its health.
    """

    def __init__(
        self, gpu: WholeGpu, means: Means, reset: Callable[[], None], announce: Callable[[str], None]
    ) -> None:
        self._gpu = gpu
        self._address = gpu.address
        self._actions = gpu.actions
        self._means = means
        self._reset = reset
        self._announce = announce

    def run(self) -> None:
        knobs = self._knobs()
        confidential = self._leave_confidential_mode(knobs) if knobs else _OFF
        by_tools = self._with_tools(knobs) if knobs else None
        modes = None if self._means.why_no_driver else self._with_driver(is_scrubbed=bool(knobs))
        if modes is None and by_tools:
            self._check(modes := by_tools)
        if modes is None:
            if not self._gpu.terms.allow_reset_only:
                raise HostError(f"{self._address} is not clean: {self._means.ways_out}.")
            self._announce(_ONLY_RESET)
            return
        if confidential != _OFF:
            self._set_confidential_mode(knobs, _OFF, confidential)
        # Without the tools, the driver has started it, which it does only with the mode off.
        self._record_confidential_mode(confidential)
        if self._gpu.bound.modes.get(self._gpu.card_key) != modes:
            self._gpu.bound.modes.put(self._gpu.card_key, modes)

    def _knobs(self) -> list[str]:
        """The modes that gpu-admin-tools can set: none if it is not there, or does not know the GPU."""
        if self._means.why_no_tools:
            return []
        try:
            return self._actions.knobs(self._address)
        except (InUse, DeviceUnavailable):
            raise
        except HostError as error:
            if self._gpu.wanted_confidential_mode not in (None, _OFF):
                raise
            LOG.warning("%s", error)
            self._means = replace(self._means, why_no_tools=str(error).removesuffix("."))
            return []

    def _leave_confidential_mode(self, knobs: list[str]) -> str:
        """Such a mode hides the registers that the other steps need. Returns the mode to end in."""
        self._announce("read the confidential mode")
        found = self._actions.confidential_mode(self._address, knobs)
        if (wanted := self._gpu.wanted_confidential_mode) is None and found != _OFF:
            raise HostError(
                f"The confidential mode of {self._address} is {found}, and nothing records whether a tenant "
                "set that. Give the right one as 'confidential' in its device_spec."
            )
        if found != _OFF:
            self._set_confidential_mode(knobs, found, _OFF)
        return wanted or _OFF

    def _set_confidential_mode(self, knobs: list[str], found: str, wanted: str) -> None:
        self._announce(f"set the confidential mode to {wanted}")
        self._actions.set_confidential_mode(self._address, found, wanted)
        if (mode := self._actions.confidential_mode(self._address, knobs)) != wanted:
            raise HostError(f"The confidential mode of {self._address} stays {mode}, and is not {wanted}.")

    def _record_confidential_mode(self, mode: str) -> None:
        if self._gpu.bound.confidential.get(self._gpu.card_key) != mode:
            self._gpu.bound.confidential.put(self._gpu.card_key, mode)

    def _with_tools(self, knobs: list[str]) -> Modes:
        self._announce("scrub and read modes with gpu-admin-tools")
        modes = self._actions.scrub(self._address, knobs)
        lacks_ecc = not modes.ecc and self._gpu.wanted_ecc is not False
        if modes.mig or lacks_ecc:
            self._announce("put modes back with gpu-admin-tools")
            self._actions.set_defaults(self._address, bool(modes.mig), lacks_ecc)
            self._announce("scrub and read modes with gpu-admin-tools")
            modes = self._actions.scrub(self._address, knobs)
        return modes

    def _with_driver(self, *, is_scrubbed: bool) -> Modes | None:
        """None if the driver cannot do it for this GPU."""
        self._announce("read modes with NVML")
        facts = (visit := self._visit(Modes())).facts
        if facts.unknown or (facts.modes.ecc is None and not is_scrubbed):
            if not facts.unknown:
                self._gpu.bound.modes.put(self._gpu.card_key, facts.factory_modes)
            LOG.warning("NVIDIA's driver cannot clean %s: %s.", self._address, facts.unknown or _NO_ECC)
            self._means = replace(self._means, why_no_driver=facts.unknown or _NO_ECC)
            return None
        # MIG always goes off, since a guest would find no CUDA device.
        wanted = facts.factory_modes
        if wanted.ecc is not None and self._gpu.wanted_ecc is not None:
            wanted = replace(wanted, ecc=self._gpu.wanted_ecc)
        if not is_scrubbed:
            facts = self._scrub_with_driver(visit, replace(wanted, ecc=True))
        if not wanted == facts.modes == facts.pending_modes:
            self._change(wanted, "put modes back with NVML")
        return wanted

    def _scrub_with_driver(self, visit: Visit, modes: Modes) -> Facts:
        """If the GPU's present modes allow no scrub, it is given `modes`, which do."""
        if not visit.facts.modes.allow_a_scrub:
            visit = self._change(modes, "turn ECC on and MIG off to scrub")
        if (reason := visit.why_not_scrubbed) and not self._gpu.terms.allow_reset_only:
            raise HostError(f"The scrub of {self._address} by NVIDIA's driver was not seen to end: {reason}.")
        self._announce("not seen to be scrubbed" if reason else "scrubbed by NVIDIA's driver, with ECC on")
        return visit.facts

    def _change(self, modes: Modes, stage: str) -> Visit:
        self._announce(stage)
        self._visit(modes)
        self._announce("read modes with NVML")
        facts = (visit := self._visit(Modes())).facts
        if not modes == facts.modes == facts.pending_modes:
            reason = facts.unknown or "NVML reads another after a reset"
            raise HostError(f"The MIG or ECC mode of {self._address} does not go back: {reason}.")
        return visit

    def _visit(self, modes: Modes) -> Visit:
        visit = self._actions.visit_driver(self._address, modes)
        self._reset()
        if fault := visit.facts.fault:
            raise HostError(f"{self._address} is not well after its reset: {fault}.")
        return visit

    def _check(self, by_tools: Modes) -> None:
        """gpu-admin-tools takes ECC to be on from the factory."""
        if by_tools.mig:
            raise HostError(f"The MIG mode of {self._address} does not go back: it stays on.")
        if by_tools.ecc != (self._gpu.wanted_ecc is not False):
            only_driver = f"only NVIDIA's driver can turn it off, and {self._means.why_no_driver}"
            reason = only_driver if by_tools.ecc else "it stays off"
            raise HostError(f"The ECC mode of {self._address} does not go back: {reason}.")
