"""The table of changed defaults, for `cyborg-status upgrade check` and `cyborg-dbsync upgrade --dry-run`.

Each upgrade step of the release notes that can concern a running cloud has a row.
"""

from typing import Final

from oslo_config import cfg

from cyborg.api import policy
from cyborg.conf.logs import log_destination
from cyborg.drivers.gpu.nvidia.models import BOARD_MODULES, VENDOR_ID
from cyborg.objects.profiles import MEMORY_CLASS, size_class
from cyborg.objects.rules.availability import VGPU_CLASH
from cyborg.upgrade.concerns import CardDefault, CloudDefault, Concern, listed
from cyborg.upgrade.fleet import CYBORG_17, Card, Fleet

_DISKS: Final = ("nvme_driver", "inspur_nvme_ssd_driver")
_VOLUMES: Final = ("lvm_driver", "spdk_driver")
# Those that the kernel's nvgrace_gpu_vfio_pci takes.
_GRACE_GPUS: Final = ("10de:2342", "10de:2345", "10de:2348", "10de:2941", "10de:31c2")
_SXM_GPUS: Final = frozenset(f"{VENDOR_ID}:{one}" for one in BOARD_MODULES)
_FPGA_VENDORS: Final = ("8086:", "1172:", "10ee:", "1bd4:")
_DISCOVER: Final = "This release's 'cyborg-manage discover' on the host decides."
_WITH_THE_AGENT: Final = "as you upgrade that host's agent"


def _is_set(conf: cfg.ConfigOpts, option: str, group: str | None = None) -> bool:
    location = conf.get_location(option, group)
    return location is not None and location.location.is_user_controlled


def _users_without_roles(fleet: Fleet, conf: cfg.ConfigOpts, most: int | None) -> str | None:
    policy.register_options(conf)
    if conf.auth_strategy != "keystone" or _is_set(conf, "enforce_new_defaults", "oslo_policy"):
        return None
    projects = f", as in the projects {listed(fleet.projects, most)}" if fleet.projects else ""
    return f"May be concerned: users who have neither 'member' nor 'admin'{projects}."


def _logs_on_stdout(fleet: Fleet, conf: cfg.ConfigOpts, most: int | None) -> str | None:
    if log_destination(conf) or conf.use_journal or _is_set(conf, "use_stderr"):
        return None
    return "Concerned: the services that use this configuration, which names no log file and no journal."


def _clients_of_cyborg_local(fleet: Fleet, conf: cfg.ConfigOpts, most: int | None) -> str | None:
    hosts = sorted({card.host for card in fleet.cards if card.release > CYBORG_17})
    if not (hosts and conf.database.connection.startswith("sqlite")):
        return None
    return f"May be concerned: {listed(hosts, most)}, if cyborg-local runs there without --simulate."


def _scripts(fleet: Fleet, conf: cfg.ConfigOpts, most: int | None) -> str | None:
    return None if fleet.release == CYBORG_17 else "May be concerned: your scripts, which no record shows."


def _hosts_with_holders(fleet: Fleet, conf: cfg.ConfigOpts, most: int | None) -> str | None:
    hosts = sorted({card.host for card in fleet.cards if card.is_held and card.release > CYBORG_17})
    return f"May be concerned: {listed(hosts, most)}." if hosts else None


def _hosts_with_elastic_gpus(fleet: Fleet, conf: cfg.ConfigOpts, most: int | None) -> str | None:
    hosts = sorted({card.host for card in fleet.cards if MEMORY_CLASS in card.resource_classes})
    return f"May be concerned: servers on {listed(hosts, most)}." if hosts else None


def _is_pci(card: Card) -> bool:
    return card.driver not in _VOLUMES


def _is_whole_nvidia(card: Card) -> bool:
    return card.driver == "nvidia_gpu_driver" and card.is_whole


def _is_sliced_nvidia(card: Card) -> bool:
    return card.driver == "nvidia_gpu_driver" and not card.is_whole


def _is_generic(card: Card) -> bool:
    return card.driver == "pci_driver" and not card.ids.startswith("10de:")


def _is_imported_disk(card: Card) -> bool:
    return card.driver in _DISKS and card.is_imported


CHANGED_DEFAULTS: Final = (
    CloudDefault(
        name="enforce_new_defaults",
        subject=_users_without_roles,
        step="They can no longer boot or delete servers with accelerators. 'openstack role assignment list "
        "--effective --names' decides. Give them 'member', and set [oslo_policy] enforce_new_defaults to "
        "true; or to false, to put that off.",
    ),
    CloudDefault(
        name="logs on stderr",
        subject=_logs_on_stdout,
        step="They now log to stderr. Set [DEFAULT] use_stderr to true to accept that, or to false for "
        "stdout.",
    ),
    CloudDefault(
        name="cyborg-local's token",
        subject=_clients_of_cyborg_local,
        step="Give its clients the new clouds.yaml, and remove auth_strategy = keystone and "
        "[api] enable_ssl_api from its configuration.",
    ),
    CloudDefault(
        name="/healthcheck",
        subject=_scripts,
        step="It now also fails without a conductor or Keystone. Start a conductor before you wait for it, "
        "and let a probe that restarts the API use 'GET /'.",
    ),
    CloudDefault(
        name="claim commands",
        subject=_scripts,
        step="'claim create' now waits for a clean up to its --timeout, 'claim list' also shows unbound "
        "requests, and '--attach libvirt' names disks from vdaaa on. 'bind failure list' has a new column, "
        "as has 'claim list', and 'device tree' new columns and kinds of row. Adapt the scripts that use "
        "them. Claims are now held to Keystone's unified limits, so give their projects enough.",
    ),
    CloudDefault(
        name="layouts of claims",
        subject=_scripts,
        step="For cards that share a switch or span NUMA nodes, 'claim show --attach' now prints bridges "
        "too. Add '--layout flat' for hot-plug, for a machine other than q35, or for one without NUMA "
        "cells; and name a VM's other claims with '--with'.",
    ),
    CloudDefault(
        name="classes for sizes",
        subject=_hosts_with_elastic_gpus,
        step=f"Nova is now also given a class for each slice's size, such as {size_class(20)}. If it uses "
        "unified limits and counts an unregistered class as 0, register a limit of -1 for each size first.",
    ),
    CloudDefault(
        name="cleans that meet a holder",
        subject=_scripts,
        step="A clean, a reset or programming now needs Placement, and overrides no holder that is not "
        "named. Let scripts retry after a 503, and leave --discard-holder to a person.",
    ),
    CloudDefault(
        name="servers that Nova has on another node",
        subject=_hosts_with_holders,
        step="The request of such a server is now released only if it has a request on that node, or both "
        "hosts' agents are up. Delete those that 'cyborg-manage audit' names and that you know to be stale.",
    ),
    CardDefault(
        name="first resets and failed prepares",
        surely=lambda card: True,
        is_of_hosts=True,
        step="A function's first bind after each start of its agent takes a reset longer, and a device whose "
        "prepare fails is off offer until you clean it. Watch for devices in 'error'.",
    ),
    CardDefault(
        name="holders on hosts that have not reported",
        maybe=lambda card: card.release == CYBORG_17 and card.is_held,
        sign="under an earlier name of its host",
        step="Until such a host reports, cards like its held ones are withheld on other hosts, unless Nova "
        "has the holder's server elsewhere. Start each agent under the name that its host is recorded with. "
        "For a host that is gone, delete its holders and retire it.",
    ),
    CardDefault(
        name="agents in containers",
        maybe=lambda card: True,
        sign="the agent's container lacks",
        is_of_hosts=True,
        step="An agent in a container that hides the host withholds its devices. This release's "
        "'cyborg-manage discover' in the container decides. Copy the state directory out of it, and give it "
        "what that names. Volumes whose records are lost go to 'error' at their release.",
    ),
    CardDefault(
        name="address patterns",
        maybe=_is_pci,
        is_of_hosts=True,
        step="A pattern that matches only the start of a number stops the agent. This release's "
        "'cyborg-manage check-config' on the host decides. For the bus '3', write '03' or '3.'.",
    ),
    CardDefault(
        name="entries that delegate more",
        maybe=_is_pci,
        is_of_hosts=True,
        step=f"A PF's address also selects its VFs, unknown models are taken if named, and pci_driver "
        f"takes NVSwitches and other functions of class 0680. {_DISCOVER} "
        "Put what must stay with the host in [pci] exclude_list.",
    ),
    CardDefault(
        name="cards that the host uses",
        maybe=lambda card: "the host is using" in card.reasons and card.driver not in (*_DISKS, *_VOLUMES),
        step=f"Their mdevs and VFs are now offered. {_DISCOVER} Remove the device_spec of any that you do "
        "not want to share.",
    ),
    CardDefault(
        name="storage controllers",
        maybe=_is_generic,
        sign="allow_unsafe_devices",
        step=f"pci_driver withholds them, since it cannot erase their disks. {_DISCOVER} To go on offering "
        "them, set [workarounds] allow_unsafe_devices.",
    ),
    CardDefault(
        name="whole NICs",
        surely=lambda card: card.type == "NIC" and card.is_whole,
        maybe=lambda card: _is_generic(card) and card.is_whole,
        sign="allow_physical_function",
        step=f"They are withheld under any driver. {_DISCOVER} Delegate their VFs, or add "
        f"allow_physical_function to their device_spec {_WITH_THE_AGENT}.",
    ),
    CardDefault(
        name="VFs of AMD GPUs",
        maybe=lambda card: card.ids.startswith("1002:") and (_is_generic(card) or not card.is_whole),
        sign="gim is only known to clear",
        step=f"Those under gim are withheld. {_DISCOVER} To go on offering them, add "
        f"allow_unscrubbed_memory, or under pci_driver allow_reset_only, to their device_spec "
        f"{_WITH_THE_AGENT}.",
    ),
    CardDefault(
        name="Grace GPUs",
        maybe=lambda card: card.ids in _GRACE_GPUS and card.is_whole,
        sign="nvgrace_gpu_vfio_pci",
        step=f"They are withheld until nvgrace_gpu_vfio_pci is loaded. {_DISCOVER} Load it at boot.",
    ),
    CardDefault(
        name="whole NVIDIA GPUs",
        maybe=_is_whole_nvidia,
        sign="allow_reset_only",
        sign_on=_is_whole_nvidia,
        step="One that can be neither scrubbed nor checked is withheld. 'nvidia-smi -q -d ECC' on the host "
        "must show an ECC mode for it, and nvidia-drm must not have modeset=1. Otherwise install "
        f"gpu-admin-tools, or add allow_reset_only to its device_spec {_WITH_THE_AGENT}.",
    ),
    CardDefault(
        name="modes of whole NVIDIA GPUs",
        maybe=_is_whole_nvidia,
        step="One that no tenant has had gets the factory's ECC mode, and a confidential mode fails the "
        "clean. 'nvidia-smi -q' on the host shows both. To keep a mode, set ecc or confidential in the "
        f"device_spec {_WITH_THE_AGENT}.",
    ),
    CardDefault(
        name="NVIDIA GPUs under pci_driver",
        maybe=lambda card: card.driver == "pci_driver" and card.ids.startswith("10de:") and card.is_whole,
        sign="Delegate it to nvidia_gpu_driver",
        step=f"They are withheld, since a reset leaves their memory and modes. {_DISCOVER} Delegate each to "
        f"nvidia_gpu_driver once it is free, or add allow_reset_only to its device_spec {_WITH_THE_AGENT}.",
    ),
    CardDefault(
        name="GPUs on NVSwitch boards",
        maybe=lambda card: card.ids in _SXM_GPUS and "MIG" not in card.handle_types,
        sign="on an NVSwitch board",
        step=f"Unless they use MIG, they are withheld until their device_spec has 'fabric'. {_DISCOVER} "
        f"Add the keys that it prints {_WITH_THE_AGENT}, or set 'fabric' to 'external' to go on managing "
        "the fabric yourself.",
    ),
    CardDefault(
        name="FPGAs under pci_driver",
        maybe=lambda card: _is_generic(card) and card.ids.startswith(_FPGA_VENDORS),
        sign="a reset leaves in an FPGA",
        step=f"They are withheld, since a reset leaves a tenant's design. {_DISCOVER} Delegate each to its "
        f"vendor's driver once it is free, or add allow_reset_only to its device_spec {_WITH_THE_AGENT}.",
    ),
    CardDefault(
        name="InfiniBand VFs under pci_driver",
        maybe=lambda card: _is_generic(card) and card.ids.startswith("15b3:") and not card.is_whole,
        sign="leaves an InfiniBand VF its GUID",
        step=f"They are withheld, since a reset leaves their GUIDs. {_DISCOVER} Delegate each to "
        f"mellanox_nic_driver once it is free, or add allow_reset_only to its device_spec {_WITH_THE_AGENT}.",
    ),
    CardDefault(
        name="InfiniBand VFs",
        surely=lambda card: "InfiniBand mode" in card.reasons,
        maybe=lambda card: "is not Ethernet" in card.reasons,
        step="They are now offered, also to profiles that ask for any NIC, and each bind overwrites their "
        "GUIDs. Forbid CUSTOM_NIC_INFINIBAND in the profiles that need Ethernet, or disable the devices.",
    ),
    CardDefault(
        name="the trait of an NVIDIA A2",
        maybe=lambda card: (
            card.release > CYBORG_17 and card.driver == "nvidia_gpu_driver" and card.ids == "10de:25b6"
        ),
        step="An A2 has CUSTOM_GPU_NVIDIA_A2 in place of CUSTOM_GPU_NVIDIA_A16. 'nvidia-smi -L' on the host "
        "decides. For either model, require CUSTOM_NVIDIA_25B6.",
    ),
    CardDefault(
        name="sliced NVIDIA GPUs",
        maybe=_is_sliced_nvidia,
        sign="NVML",
        sign_on=_is_sliced_nvidia,
        step="They are withheld while NVML does not work. 'nvidia-smi -L' decides, where the agent runs. "
        "Give the agent libnvidia-ml.so.1.",
    ),
    CardDefault(
        name="the shapes of elastic GPUs",
        maybe=lambda card: card.driver == "nvidia_gpu_driver" and MEMORY_CLASS in card.resource_classes,
        step="Without 'shapes' in their device_spec, they now also offer their largest sizes, such as 80 GB "
        f"on an 80 GB card. To keep those off offer, list the others there {_WITH_THE_AGENT}.",
    ),
    CardDefault(
        name="VGPU beside Nova's",
        maybe=lambda card: card.driver == "nvidia_gpu_driver" and "VGPU" in card.resource_classes,
        sign=VGPU_CLASH,
        step="They are withheld while Nova offers VGPU anywhere, which it does if a compute's nova.conf has "
        "[devices] enabled_mdev_types with no other mdev_class. Then give their device_spec a resource_class "
        "such as CUSTOM_VGPU, and have the profiles ask for it; or name VGPU there, to go on as before.",
    ),
    CardDefault(
        name="mdevs under Nova",
        surely=lambda card: "MDEV" in card.handle_types,
        is_of_hosts=True,
        step="Nova 34 is now given mdevs unless [conductor] nova_attach_types is set without MDEV, and a "
        "server's mdevs are released together. Install the new cyborg-agent.service, which starts before "
        "nova-compute.",
    ),
    CardDefault(
        name="bare MIG instances",
        surely=lambda card: "MIG" in card.handle_types,
        step="A release now waits until no container has the instance's device nodes. Have each container "
        "stopped before its claim is deleted.",
    ),
    CardDefault(
        name="unknown FPGA images",
        maybe=lambda card: card.type == "FPGA" and not card.has_default_image,
        surely=lambda card: card.type == "FPGA" and card.release == CYBORG_17,
        sign="has an unknown image",
        step="Without an image to overwrite it with, an FPGA goes to 'error', now or at its release, and "
        "after each tenant who has it whole. Give each a default_bitstream. Otherwise program it or clean it "
        "afterwards, or add allow_unknown_image to its device_spec.",
    ),
    CardDefault(
        name="default images of NICs",
        maybe=lambda card: card.type == "NIC" and card.has_default_image,
        step="A NIC that was never bound or programmed is loaded with its default_bitstream once its ports "
        "are free. Remove that key where you do not want that.",
    ),
    CardDefault(
        name="image signatures",
        maybe=lambda card: card.release > CYBORG_17 and (card.type == "FPGA" or card.has_default_image),
        is_of_hosts=True,
        step="An image whose signature does not match is refused if [bitstreams] certificate_directory on "
        "the host has its signer, and so is a malformed one. Sign it again, or remove its signature.",
    ),
    CardDefault(
        name="OPAE's version",
        maybe=lambda card: card.driver == "intel_fpga_driver",
        is_of_hosts=True,
        step="'fpgaconf --version' on the host must show 1.3 or later.",
    ),
    CardDefault(
        name="udev rules",
        surely=lambda card: card.driver in (*_DISKS, *_VOLUMES),
        sign="the udev rule",
        is_of_hosts=True,
        step="The agent now writes /etc/udev/rules.d/*-cyborg-*.rules. Take them out of your configuration "
        "management. Where that directory is read-only, disks and volumes are withheld until you copy the "
        "file that their health names.",
    ),
    CardDefault(
        name="unerased memory of NVMe disks",
        maybe=lambda card: card.driver in _DISKS,
        sign="allow_unerased_memory",
        step="A disk with boot partitions, replay-protected memory or a persistent memory region is "
        "withheld. 'nvme show-regs -H' and 'nvme id-ctrl -H' on the host decide. To go on offering it, add "
        f"allow_unerased_memory to its device_spec {_WITH_THE_AGENT}.",
    ),
    CardDefault(
        name="time limits of erases",
        maybe=lambda card: card.release > CYBORG_17 and card.driver in _DISKS,
        is_of_hosts=True,
        step="Zeroes and a plain format are now read back in full. If the host's cyborg.conf has a "
        "cleanup_timeout, remove it, or add an hour for each 7 TB.",
    ),
    CardDefault(
        name="disks from Cyborg 17",
        surely=lambda card: _is_imported_disk(card) and (card.is_held or card.release == CYBORG_17),
        sign="contents unknown",
        sign_on=_is_imported_disk,
        step="Each goes to 'error', now or at its first release. Check that it has no data of the host's, "
        "run 'wipefs --all' on it, and ask for a clean.",
    ),
    CardDefault(
        name="volumes without a record",
        maybe=lambda card: card.driver in _VOLUMES and card.is_held,
        step="A volume that its agent has no record of is no longer erased at its release, and goes to "
        "'error' until you clean it. Keep [agent] state_dir through the upgrade.",
    ),
    CardDefault(
        name="SPDK's write caches",
        maybe=lambda card: card.driver == "spdk_driver",
        sign="allow_unflushed",
        step="A store is withheld unless it is on NVMe, AIO or uring bdevs, which the agent can flush. "
        "'rpc.py bdev_get_bdevs' on the host decides. If its disks have no volatile write cache, add "
        f"allow_unflushed to its device_spec {_WITH_THE_AGENT}.",
    ),
    CardDefault(
        name="management functions of Alveo cards",
        release=19,
        surely=lambda card: card.driver == "xilinx_fpga_driver",
        step="Only the user function is offered. If profiles require CUSTOM_FPGA_XILINX, add "
        "allow_management_function to the device_spec.",
    ),
    CardDefault(
        name="QuickAssist C62x",
        release=19,
        maybe=lambda card: card.driver == "intel_qat_driver",
        sign="disable_denylist",
        step=f"It is withheld while vfio-pci refuses it. {_DISCOVER} Load vfio-pci with disable_denylist=1.",
    ),
)


def concerns(fleet: Fleet, conf: cfg.ConfigOpts, most: int | None) -> list[Concern]:
    """Each names at most that many hosts, or all of them."""
    return [found for default in CHANGED_DEFAULTS if (found := default.concern(fleet, conf, most))]
