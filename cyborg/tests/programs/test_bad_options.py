"""A bad option stops a service with the option's name and the cause, and shows no password."""

import subprocess
import sys

import pytest

from cyborg.sim.host import SimulatedHost
from cyborg.tests.programs.forked import refusal
from cyborg.tests.support.ports import free_port
from cyborg.tests.support.programs import environment
from cyborg.tests.support.site import config_text

SERVICES = ("api", "conductor", "agent")
WITH_DATABASE = ("api", "conductor")
AGENT, API, CONDUCTOR = ["agent"], ["api"], ["conductor"]
NOTIFICATIONS = "oslo_messaging_notifications"

# The services, the section, its options with the bad one first, and the cause.
MISTAKES = [
    (SERVICES, "DEFAULT", {"periodic_interval": "often"}, "'often'"),
    (SERVICES, "DEFAULT", {"transport_url": "rabit://u:hunter2@127.0.0.1/"}, "not a URL like"),
    (SERVICES, "DEFAULT", {"rpc_response_timeout": "1m"}, "'1m'"),
    (SERVICES, "DEFAULT", {"graceful_shutdown_timeout": "soon"}, "'soon'"),
    (SERVICES, "oslo_messaging_rabbit", {"heartbeat_rate": "fast"}, "'fast'"),
    (AGENT, "DEFAULT", {"transport_url": "rabbit://u:hunter2@127.0.0.1:port/"}, "not a URL like"),
    (AGENT, "DEFAULT", {"transport_url": "rabbit://u:pa$hunter2@127.0.0.1/"}, "Write $$"),
    (AGENT, "DEFAULT", {"state_path": "$state_path/x"}, "refers to itself"),
    (AGENT, "DEFAULT", {"host": "two words"}, "two words"),
    (AGENT, "DEFAULT", {"log_file": "missing/cyborg.log"}, "No such file"),
    (AGENT, "agent", {"enabled_drivers": "pci_drivers"}, "pci_drivers"),
    (AGENT, "agent", {"state_dir": "cyborg.conf/agent"}, "Not a directory"),
    (AGENT, "agent", {"simulated_host": "nowhere"}, "not a simulated host"),
    (AGENT, "pci", {"device_spec": '{"vendor_id": "10de"'}, "JSON"),
    (AGENT, "pci", {"device_spec": {"vendor_id": "nvidia"}}, "nvidia"),
    (AGENT, "pci", {"exclude_list": "3b"}, "3b"),
    (WITH_DATABASE, "database", {"connection": "hunter2"}, "not a database URL"),
    (WITH_DATABASE, "database", {"connection": "mariodb://u:hunter2@127.0.0.1/x"}, "not a known database"),
    (CONDUCTOR, "database", {"connection": "mysql+pymysql://u:pa$hunter2@127.0.0.1/x"}, "Write $$"),
    (CONDUCTOR, "database", {"connection": "mysql+pymysql://u:hunter2@127.0.0.1:x/x"}, "not a database URL"),
    (CONDUCTOR, "database", {"connection": "sqlite://"}, "must be a file"),
    (CONDUCTOR, "conductor", {"bind_deadline": 0}, "greater than or equal to 1"),
    (CONDUCTOR, "placement", {"auth_type": "pasword"}, "pasword"),
    (CONDUCTOR, "placement", {"password": "pa$hunter2", "auth_type": "password"}, "Write $$"),
    (CONDUCTOR, "nova", {"auth_type": "password"}, "auth_url"),
    (CONDUCTOR, NOTIFICATIONS, {"driver": "messagingv3"}, "messagingv2"),
    (CONDUCTOR, NOTIFICATIONS, {"transport_url": "x://u:hunter2@y", "driver": "messagingv2"}, "not a URL"),
    (API, "DEFAULT", {"auth_strategy": "none"}, "keystone, noauth"),
    (API, "api", {"port": 66666}, "65535"),
    (API, "api", {"api_paste_config": "missing.ini"}, "was not found"),
    (API, "api", {"enable_ssl_api": True}, "cert_file and key_file"),
    (API, "keystone_authtoken", {"token_cache_time": "long"}, "'long'"),
    (API, "cors", {"max_age": "old"}, "'old'"),
]


def write_config(directory, *layers):
    usual = {
        "DEFAULT": {"state_path": directory, "transport_url": f"rabbit://127.0.0.1:{free_port()}/"},
        "api": {"port": free_port()},
        "agent": {"enabled_drivers": "pci_driver", "simulated_host": SimulatedHost(directory / "host").root},
    }
    path = directory / "cyborg.conf"
    path.write_text(config_text(usual, *layers))
    return path


@pytest.mark.parametrize(
    ("service", "section", "options", "cause"),
    [(service, *mistake) for services, *mistake in MISTAKES for service in services],
)
def test_a_bad_option_is_named(tmp_path, service, section, options, cause):
    said = refusal(tmp_path, f"cyborg-{service}", "--config-file", write_config(tmp_path, {section: options}))
    error = said.splitlines()[-1]
    assert error.startswith(f"error: [{section}] {next(iter(options))}")
    assert cause in error
    assert "hunter2" not in said


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "Failed to find"),
        (b"host = cn1\n", "line 1: Section must be started"),
        (b"[DEFAULT]\nperiodic_interval = often\n", "cyborg.conf, line 2)"),
    ],
)
def test_a_file_that_cannot_be_read_is_explained(tmp_path, content, cause):
    if content:
        (tmp_path / "cyborg.conf").write_bytes(content)
    assert cause in refusal(tmp_path, "cyborg-conductor", "--config-file", "cyborg.conf")


@pytest.mark.parametrize(
    "command",
    [
        *([f"cyborg-{service}"] for service in SERVICES),
        ["cyborg-dbsync", "version"],
        ["cyborg-manage", "check-config"],
        ["cyborg-status", "upgrade", "check"],
    ],
    ids=lambda command: command[0],
)
def test_every_program_names_the_line_that_oslo_config_refuses_and_does_not_quote_it(tmp_path, command):
    for line, cause in (
        (b"password hunter2", "No ':' or '='"),
        (b"password = hunter2\xe9", "it is not UTF-8"),
    ):
        (tmp_path / "cyborg.conf").write_bytes(b"[nova]\n" + line)
        said = refusal(tmp_path, command[0], "--config-file", "cyborg.conf", *command[1:])
        assert said.startswith(f"error: {tmp_path}/cyborg.conf, line 2: {cause}")
        assert "hunter2" not in said


def test_noauth_off_loopback_needs_a_second_option(tmp_path):
    # An address for documentation, which no machine has: even a failure here would listen nowhere.
    options = {"DEFAULT": {"auth_strategy": "noauth"}, "api": {"host_ip": "192.0.2.1"}}
    said = refusal(tmp_path, "cyborg-api", "--config-file", write_config(tmp_path, options))
    assert "on 192.0.2.1 it also needs [api] allow_remote_noauth = true" in said
    allowed = write_config(tmp_path, options, {"api": {"allow_remote_noauth": True}})
    assert "cannot listen on 192.0.2.1" in refusal(tmp_path, "cyborg-api", "--config-file", allowed)


def test_noauth_under_a_wsgi_server_needs_a_second_option(tmp_path):
    def load(*layers):
        path = write_config(tmp_path, {"DEFAULT": {"auth_strategy": "noauth"}}, *layers)
        path.write_text(path.read_text(), newline="\r\n")
        server = "import cyborg.wsgi.api as m, webob; print(webob.Request.blank('/v2').send(m.application))"
        command = [sys.executable, "-c", server, "--its-own-option", "--config-file", path]
        return subprocess.run(command, env=environment(tmp_path), capture_output=True, text=True)

    refused = load()
    assert refused.returncode == 1
    assert (
        "under a WSGI server it also needs [api] allow_remote_noauth = true"
        in refused.stdout + refused.stderr
    )
    assert "200 OK" in load({"api": {"allow_remote_noauth": True}}).stdout
