"""Options of the API, the conductor, the agent and the drivers."""

import socket
from pathlib import Path

from oslo_config import cfg

BIND_TIMEOUT = 45
_NO_EFFECT = "Has no effect; accepted so that existing files load."

WITHOUT_EFFECT = {
    ("DEFAULT", "thread_pool_size"),
    ("DEFAULT", "fatal_exception_format_errors"),
    ("agent", "resource_provider_startup_retries"),
}

SECTIONS: dict[str, list[cfg.Opt]] = {}

SECTIONS["DEFAULT"] = [
    cfg.HostDomainOpt(
        "host",
        default=socket.gethostname(),
        sample_default="<hostname>",
        help="This service's name on the message bus. An agent's providers start with it.",
    ),
    cfg.StrOpt(
        "auth_strategy",
        default="keystone",
        choices=["keystone", "noauth", ""],
        help="With noauth every caller is an admin. An empty value means keystone.",
    ),
    cfg.IntOpt(
        "periodic_interval",
        default=60,
        min=1,
        max=86400,
        help="Seconds between heartbeats. A service that misses three counts as down.",
    ),
    cfg.IntOpt(
        "bind_timeout",
        default=BIND_TIMEOUT,
        min=0,
        help="Seconds from a call's arrival for which the API holds back its answer while a bind is in "
        "progress. Keep it 15 s below the timeout of any proxy, which is usually 60 s. "
        "A slower bind goes on, until [conductor] bind_deadline.",
    ),
    cfg.IntOpt("thread_pool_size", default=10, help=_NO_EFFECT),
    cfg.BoolOpt("fatal_exception_format_errors", default=False, help=_NO_EFFECT),
    cfg.StrOpt(
        "pybasedir",
        default=str(Path(__file__).parents[1]),
        sample_default="<package directory>",
        help="Where the package is installed, for use in other values.",
    ),
    cfg.StrOpt("bindir", default="$pybasedir/bin", help="For use in other values."),
    cfg.StrOpt(
        "state_path",
        default="$pybasedir",
        help="Where state is kept. Set it to /var/lib/cyborg: a database inside the package is refused.",
    ),
]

SECTIONS["api"] = [
    cfg.HostAddressOpt("host_ip", default="127.0.0.1", help="The address that cyborg-api listens on."),
    cfg.PortOpt("port", default=6666, help="The port that cyborg-api listens on."),
    cfg.IntOpt("api_workers", min=0, help="Processes of cyborg-api. The default is one per CPU."),
    cfg.IntOpt(
        "threads",
        default=64,
        min=1,
        help="Threads in each process of cyborg-api. A bind in progress occupies one.",
    ),
    cfg.IntOpt(
        "program_timeout",
        default=300,
        min=0,
        help="Seconds for which PATCH /deployables/{uuid}/program waits. A slower programming goes on.",
    ),
    cfg.BoolOpt("enable_ssl_api", default=False, help="Serve TLS, with the files that [ssl] names."),
    cfg.StrOpt("public_endpoint", help="The base of links, to which /accelerator/v2 is appended."),
    cfg.StrOpt(
        "api_paste_config",
        default="api-paste.ini",
        help="The WSGI pipeline: an absolute path, or a file in a configuration directory. "
        "If the default is not found, the built-in pipeline is used.",
    ),
    cfg.BoolOpt(
        "allow_remote_noauth",
        default=False,
        help="Allow auth_strategy = noauth on an address other than loopback, or under a WSGI server. "
        "Whoever can reach the API is then an admin.",
    ),
]

SECTIONS["conductor"] = [
    cfg.StrOpt(
        "role",
        default="all",
        choices=[
            ("all", "Both of the others."),
            ("binds", "Serve the API, and the agents' calls that a user waits for."),
            ("reports", "Take the agents' heartbeats and reports, and audit Placement."),
        ],
        help="What this conductor does. In a fleet of thousands of hosts, binds are faster on conductors of "
        "their own. A cloud needs a running conductor for each of the two roles.",
    ),
    cfg.IntOpt(
        "bind_deadline",
        default=240,
        min=1,
        help="Seconds after which an unfinished bind fails. Keep it below Nova's arq_binding_timeout. "
        "A bind that is not for a server goes on for as long as its driver reports progress.",
    ),
    cfg.IntOpt(
        "operation_timeout",
        default=300,
        min=1,
        help="Seconds for which an agent may give no word of an operation that it has claimed, unless the "
        "driver has asked for longer, as for an erase. Running out quarantines the handle.",
    ),
    cfg.IntOpt(
        "operation_retention",
        default=7 * 86400,
        min=1,
        help="Seconds for which a finished operation, or the reason of a failed bind, is kept.",
    ),
    cfg.IntOpt(
        "usage_retention",
        default=400 * 86400,
        min=86400,
        max=36500 * 86400,
        help="Seconds for which a usage record is kept after its end. Give every conductor the same value.",
    ),
    cfg.IntOpt(
        "drift_interval",
        default=40,
        min=1,
        help="Seconds between the checks for providers that were edited or deleted by hand. In each, one "
        "conductor lists all of Cyborg's providers, and those that have changed are audited next.",
    ),
    cfg.IntOpt(
        "audit_interval",
        default=600,
        min=1,
        help="Seconds between audits of each provider, which also find the holders without an allocation.",
    ),
    cfg.IntOpt("audit_rate", default=10, min=1, help="Providers that a conductor audits a second, at most."),
    cfg.IntOpt(
        "publisher_threads",
        default=4,
        min=1,
        max=32,
        help="Hosts whose providers a conductor writes to Placement at once, in each of its two queues.",
    ),
    cfg.IntOpt(
        "silent_host_grace",
        default=300,
        min=0,
        help="Seconds for which an agent may be down before its devices are reserved in Placement.",
    ),
    cfg.IntOpt(
        "request_expiry",
        default=86400,
        min=1,
        help="Seconds after which a request that was never bound, or whose bind failed, is deleted.",
    ),
    cfg.IntOpt(
        "max_unbound_requests",
        default=1024,
        min=1,
        help="Requests that one project may have without a device.",
    ),
    cfg.IntOpt(
        "leak_grace",
        default=600,
        min=0,
        help="Seconds for which a request that Nova bound may lack its Placement allocation "
        "before Nova is asked whether the server is gone.",
    ),
    cfg.ListOpt(
        "nova_attach_types",
        help="The attach handle types that this cloud's Nova can attach. Nova is refused any other, "
        "since it would start the server without its devices. If this is not set, they are PCI and "
        "TEST_PCI, and also MDEV on each host that runs Nova 34 or later.",
    ),
]

SECTIONS["metrics"] = [
    cfg.BoolOpt(
        "enabled",
        default=False,
        help="Let cyborg-conductor and cyborg-local serve /metrics for Prometheus, without authentication.",
    ),
    cfg.HostAddressOpt("host_ip", default="127.0.0.1", help="The address that the metrics are served on."),
    cfg.PortOpt("port", default=9666, min=1, help="Their port. Each conductor of one machine needs its own."),
]

SECTIONS["agent"] = [
    cfg.ListOpt("enabled_drivers", default=[], help="The drivers to run on this host."),
    cfg.StrOpt(
        "resource_provider_name",
        max_length=200,
        help="The name of this node's root provider in Placement. The default is the host's fully "
        "qualified name. [DEFAULT] host is tried second.",
    ),
    cfg.IntOpt(
        "resource_provider_startup_retries",
        default=3,
        min=0,
        help="Has no effect: the conductor waits for the root provider for as long as it takes.",
    ),
    cfg.BoolOpt(
        "standalone",
        default=False,
        help="No nova-compute runs on this host, so the conductor creates its root provider.",
    ),
    cfg.StrOpt(
        "state_dir",
        help="Where the agent keeps its id and its records of who holds what. It must survive reboots. "
        "The default is $state_path/agent, or /var/lib/cyborg/agent if state_path is not set.",
    ),
    cfg.IntOpt(
        "rescan_interval",
        default=60,
        min=1,
        help="Seconds between scans of the hardware, beside those that device events trigger.",
    ),
    cfg.IntOpt(
        "probe_timeout",
        default=5,
        min=1,
        help="Seconds that a scan waits for a device before it reports it as not answering. "
        "The first scan waits six times as long.",
    ),
    cfg.IntOpt(
        "max_parallel_erases",
        default=4,
        min=1,
        help="Disks and volumes that this host erases at once. The others wait; binds never do.",
    ),
    cfg.StrOpt(
        "helper_socket",
        help="The socket that the privileged helper is told to connect to, in a directory that only the "
        "agent's user can write to. With it, a sudoers rule needs no wildcard. The systemd unit sets it to "
        "/run/cyborg-agent/privsep.sock. The default is a new name in /tmp at each start.",
    ),
    cfg.StrOpt(
        "simulated_host",
        help="For tests: manage the simulated host in this directory instead of this machine.",
    ),
]

SECTIONS["pci"] = [
    cfg.MultiStrOpt(
        "device_spec",
        default=[],
        deprecated_name="passthrough_whitelist",
        help="The devices that pci_driver may manage: a JSON object, or an array of them. Repeatable. "
        "'cyborg-manage discover' suggests a line.",
    ),
    cfg.ListOpt("exclude_list", default=[], help="PCI addresses that no driver may manage."),
]

SECTIONS["mdev"] = [
    cfg.MultiStrOpt(
        "device_spec",
        default=[],
        help="The parents and types that mdev_driver may manage: a JSON object with an address and an "
        "mdev_type, or an array of them. Repeatable.",
    ),
]

SECTIONS["workarounds"] = [
    cfg.BoolOpt(
        "allow_unsafe_devices",
        default=False,
        help="Let pci_driver offer NVMe disks and other storage controllers. It cannot erase their disks, "
        "so each tenant can read the last one's data.",
    ),
]

SECTIONS["database"] = [
    cfg.StrOpt("mysql_engine", default="InnoDB", help="The storage engine of new MySQL tables."),
]
