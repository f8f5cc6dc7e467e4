upgrade:
  - |
    **Drivers outside this tree.** One that is only a table over ``VendorDriver`` needs no change. Any other must follow these
    renames before its agents are upgraded. An agent refuses to start with a driver that still has a method ``claim``.

    - In ``cyborg.drivers.base``, the method ``claim`` is now ``delegation_terms``, and ``adopt`` is ``record_imported``.
      ``Claim`` is ``DelegationTerms``, ``Delegation.claim`` is ``Delegation.terms``, ``Handle`` is ``TaskHandle``, ``Made``
      is ``PreparedHandle``, and ``Work`` is ``TaskContext``, whose ``progress`` takes ``timeout`` in place of ``patience``.
    - ``Handle.is_inherited`` is gone. Override ``before_imported_reclaim``, which is called just before such a reclaim.
    - In ``cyborg.host.errors``, ``OutOfReach`` is now ``DeviceUnavailable``, and ``Unfit`` is ``ImageUnusable``.
    - ``machine.permits`` is now ``machine.guard``.
    - ``device_spec``, ``images``, ``records`` and ``shared_answers`` have moved to ``cyborg.drivers.support``, and
      ``passthrough`` and ``pci_facts`` to ``cyborg.drivers.pci``. The vendors' drivers are in ``cyborg.drivers.gpu``,
      ``fpga``, ``nic``, ``qat`` and ``storage``, and ``cyborg.host.control`` is ``cyborg.host.privileged.control``.
    - A subclass of the simulator's ``Inside`` or ``Software`` is now a ``@dataclass(frozen=True)``.
