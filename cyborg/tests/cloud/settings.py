"""The cloud's accounts, addresses and configuration files."""

import yaml

from cyborg.tests.cloud.processes import foreign_program
from cyborg.tests.support.ports import LOOPBACK, free_port
from cyborg.tests.support.site import config_text

HOSTS = ("compute1", "compute2")
REGION = "RegionOne"
PHYSNET = "physnet1"
# Unlike any other text, so that a search of the logs for it means something.
PASSWORD = "zebra-crossing-1729"
# Each user's project and roles. Keystone makes the user admin itself.
USERS = {
    "service": ("service", ("admin", "service")),
    "only-service": ("service", ("service",)),
    "bitstream-reader": ("agents", ("member",)),
    "alice": ("blue", ("member",)),
    "bob": ("green", ("member",)),
}
# Each service type's program, and the path of its endpoint.
CATALOG = {
    "placement": ("placement", ""),
    "image": ("glance", ""),
    "network": ("neutron", ""),
    "compute": ("nova-api", "/v2.1"),
    "accelerator": ("cyborg-api", "/v2"),
}
DATABASES = ("keystone", "placement", "glance", "neutron", "nova_api", "nova_cell0", "nova", "cyborg")
RANKING_TIMEOUT = 10
# Nova itself sells this disk on each of the simulated computes.
NOVAS_DISK = {"vendor_id": "144d", "product_id": "a80a", "address": "0000:ee:00.0"}
NOVAS_ALIAS = {"name": "144d-a80a", "vendor_id": "144d", "product_id": "a80a", "device_type": "type-PCI"}
# As doc/admin/scheduling.md advises. The other filters are Nova's default ones, and its own for PCI devices.
_SCHEDULER_PLUGIN = {
    "available_filters": ["nova.scheduler.filters.all_filters", "cyborg_nova_scheduler.AcceleratorFilter"],
    "enabled_filters": "ComputeFilter,ComputeCapabilitiesFilter,ImagePropertiesFilter,"
    "ServerGroupAntiAffinityFilter,ServerGroupAffinityFilter,PciPassthroughFilter,AcceleratorFilter",
    "weight_classes": "nova.scheduler.weights.all_weighers,cyborg_nova_scheduler.AcceleratorWeigher",
}


class Settings:
    def __init__(self, directory, mariadb, rabbitmq):
        self.directory = directory
        self.mariadb = mariadb
        self.rabbitmq = rabbitmq
        self.transport_url = rabbitmq.url()
        spec = {**NOVAS_DISK, "one_time_use": "true"}
        self.novas_disk = {"pci": {"report_in_placement": "true", "device_spec": spec}}
        self._neutron_policy = directory / "neutron-policy.yaml"
        programs = ("memcached", "keystone", *(program for program, _ in CATALOG.values()))
        self.ports = {program: free_port() for program in programs}

    def address(self, program):
        return f"{LOOPBACK}:{self.ports[program]}"

    def url(self, program, path=""):
        return f"http://{self.address(program)}{path}"

    def login(self, user="service"):
        return {
            "auth_type": "password",
            "auth_url": self.url("keystone", "/v3"),
            "username": user,
            "password": PASSWORD,
            "project_name": "admin" if user == "admin" else USERS[user][0],
            "user_domain_id": "default",
            "project_domain_id": "default",
        }

    def common(self, database):
        """The sections that every service with a database and an API has."""
        return {
            "DEFAULT": {
                "transport_url": self.transport_url,
                "host": "controller",
                "state_path": self.directory,
            },
            "database": {"connection": self.mariadb.url(database)},
            "oslo_concurrency": {"lock_path": self.directory / "locks"},
            "keystone_authtoken": {
                **self.login(),
                "www_authenticate_uri": self.url("keystone"),
                "memcached_servers": self.address("memcached"),
                "service_token_roles_required": True,
            },
        }

    def write(self, name, *layers):
        (self.directory / f"{name}.conf").write_text(config_text(*layers))

    def arguments(self, *names):
        return [f"--config-file={self.directory / name}.conf" for name in names]

    def write_openstack(self):
        shipped = foreign_program("services", "python").parents[1] / "etc"
        self.write("keystone", self._keystone())
        database = {"placement_database": {"connection": self.mariadb.url("placement")}}
        self.write("placement", self.common("placement"), database)
        self.write("glance-api", self.common("glance"), self._glance(shipped))
        self.write("neutron", self.common("neutron"), self._neutron(shipped))
        self.override_neutron_policy({})
        self.write_nova({})
        # nova-api insists on finding it beside nova.conf.
        (self.directory / "api-paste.ini").symlink_to(shipped / "nova/api-paste.ini")
        for host in HOSTS:
            (self.directory / host).mkdir()
            self.write(host, {"DEFAULT": {"host": host, "state_path": self.directory / host}})

    def write_nova(self, changes):
        self.write("nova", self.common("nova"), self._nova(), changes)

    def override_neutron_policy(self, rules):
        """Neutron notices by itself."""
        self._neutron_policy.write_text(yaml.safe_dump(rules))

    def _keystone(self):
        memcached = {"backend": "dogpile.cache.memcached", "memcache_servers": self.address("memcached")}
        return {
            "database": {"connection": self.mariadb.url("keystone")},
            "cache": {"enabled": True, **memcached},
            "identity": {"password_hash_rounds": 4},
            "fernet_tokens": {"key_repository": self.directory / "fernet"},
            "fernet_receipts": {"key_repository": self.directory / "fernet"},
            "credential": {"key_repository": self.directory / "credential"},
        }

    def _glance(self, shipped):
        stores = ("file", "os_glance_staging_store", "os_glance_tasks_store")
        return {
            "DEFAULT": {"enabled_backends": "file:file", "bind_host": LOOPBACK},
            "paste_deploy": {"flavor": "keystone", "config_file": shipped / "glance/glance-api-paste.ini"},
            "glance_store": {"default_backend": "file"},
            **{store: {"filesystem_store_datadir": self.directory / "images" / store} for store in stores},
        }

    def _neutron(self, shipped):
        return {
            "DEFAULT": {
                "core_plugin": "ml2",
                "api_paste_config": shipped / "neutron/api-paste.ini",
                "rpc_workers": 0,
                "agent_down_time": 86400,
                "dhcp_agent_notification": False,
                "notify_nova_on_port_status_changes": False,
                "notify_nova_on_port_data_changes": False,
            },
            "ml2": {
                "type_drivers": "local,vlan",
                "project_network_types": "local",
                "mechanism_drivers": "sriovnicswitch,bind_anything",
                "extension_drivers": "port_security,port_device_profile",
            },
            "ml2_type_vlan": {"network_vlan_ranges": PHYSNET},
            "oslo_policy": {"policy_file": self._neutron_policy},
            "quotas": {"quota_driver": "neutron.db.quota.driver_null.DbQuotaDriverNull"},
            "nova": self.login(),
            "placement": self.login(),
        }

    def _nova(self):
        return {
            "DEFAULT": {
                "my_ip": LOOPBACK,
                "compute_driver": "simulated.Hypervisor",
                # A busy machine must not make a compute look dead; the tests force one down instead.
                "service_down_time": 3600,
                "rpc_response_timeout": 300,
                # These would start at a random time, and end a guest that a test is watching.
                "running_deleted_instance_poll_interval": -1,
                "sync_power_state_interval": -1,
            },
            "api_database": {"connection": self.mariadb.url("nova_api")},
            "conductor": {"workers": 1},
            "scheduler": {"workers": 1},
            # Otherwise a host on which a test has made a build fail would be chosen last.
            "filter_scheduler": {
                "build_failure_weight_multiplier": 0,
                "pci_in_placement": True,
                **_SCHEDULER_PLUGIN,
            },
            "pci": {"alias": NOVAS_ALIAS},
            # The default is too short for a busy machine.
            "cyborg_scheduler": {"timeout": RANKING_TIMEOUT},
            "vnc": {"enabled": False},
            "quota": {"instances": -1, "cores": -1, "ram": -1},
            "placement": self.login(),
            "neutron": self.login(),
            "service_user": {**self.login(), "send_service_user_token": True},
        }
