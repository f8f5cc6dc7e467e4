"""The ways to serve the API: worker processes, TLS, and another WSGI server."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests
import trustme

from cyborg.tests.support import programs
from cyborg.tests.support.ports import LOOPBACK
from cyborg.tests.support.waiting import eventually

PASTE_FILE = Path(__file__).parents[3] / "etc/cyborg/api-paste.ini"


@pytest.fixture
def site(deploy):
    """Without an API."""
    site = deploy()
    site.create_database()
    site.dbsync("upgrade")
    return site


def test_workers_share_the_port_are_replaced_and_end_with_their_parent(site):
    site.launch("conductor")
    api = site.start("api", api={"api_workers": 3})
    site.start("agent")
    site.add_profiles()
    workers = api.children()
    assert len(workers) == 3
    said = programs.refusal(site.directory, "cyborg-api", "--config-file", site.config_file())
    assert f"[api] port: cannot listen on {LOOPBACK}:{site.port}" in said

    workers[0].kill()
    eventually(lambda: api.log().count("cyborg-api is ready.") == 4)
    for _ in range(30):
        site.nova.create("fpga")
    assert len(site.admin.requests()) == 30
    api.stop()
    assert api.log().count("cyborg-api has stopped.") == 3

    api = site.start("api", api={"api_workers": 2})
    workers = api.children()
    api.kill()
    eventually(lambda: all(map(programs.has_ended, workers)), "the workers to end")


def test_tls_serves_past_silent_and_plain_clients_and_a_ca_file_demands_certificates(site):
    authority, files = trustme.CA(), {name: site.directory / name for name in ("ca", "server", "client")}
    authority.cert_pem.write_to_path(files["ca"])
    authority.issue_cert(LOOPBACK).private_key_and_cert_chain_pem.write_to_path(files["server"])
    authority.issue_cert("nova.test").private_key_and_cert_chain_pem.write_to_path(files["client"])
    ssl, url = {"cert_file": files["server"], "key_file": files["server"]}, f"https://{LOOPBACK}:{site.port}"

    def get(**options):
        return requests.get(f"{url}/v2", verify=files["ca"], timeout=60, **options)

    api = site.start("api", api={"enable_ssl_api": True}, ssl=ssl)
    with socket.create_connection((LOOPBACK, site.port)) as silent:
        assert get().json()["links"][0]["href"].startswith(url)
        # The server has not had to give up on this one first.
        with pytest.raises(BlockingIOError):
            silent.recv(1, socket.MSG_DONTWAIT)
    with pytest.raises(requests.ConnectionError):
        requests.get(site.url, timeout=60)
    assert get().ok
    api.stop()
    assert "Traceback" not in api.log()

    site.start("api", api={"enable_ssl_api": True}, ssl={**ssl, "ca_file": files["ca"]})
    assert get(cert=str(files["client"])).ok
    with pytest.raises(requests.ConnectionError):
        get()


def test_the_application_runs_under_a_forking_wsgi_server_with_the_sample_paste_file(site):
    # gunicorn passes on no arguments, so the file is in one of the usual places.
    (site.directory / ".cyborg").mkdir()
    options = {
        "api": {"api_paste_config": PASTE_FILE},
        "oslo_middleware": {"enable_proxy_headers_parsing": True},
    }
    site.config_file(**options).rename(site.directory / ".cyborg/cyborg.conf")
    arguments = ["--bind", f"{LOOPBACK}:{site.port}", "--workers=2", "--threads=8", "--preload"]
    server = site.enter_context(
        programs.Daemon(site.directory, "gunicorn", *arguments, "cyborg.wsgi.api:application")
    )
    site.launch("conductor")
    site.start("agent")
    server.wait_until_ready()
    site.add_profiles()
    site.allocate_and_release()

    assert requests.get(f"{site.url}/healthcheck", timeout=60).status_code == 200
    assert requests.get(f"{site.url}/v2/devices", timeout=60).status_code == 401
    proxied = requests.get(f"{site.url}/v2", headers={"X-Forwarded-Proto": "https"}, timeout=60)
    assert proxied.json()["links"][0]["href"].startswith("https://")
    assert "Traceback" not in server.log()


def test_under_uwsgi_without_threads_slow_binds_leave_a_process_for_other_calls(site):
    config_file = site.config_file(DEFAULT={"bind_timeout": 3600})
    arguments = [
        *("--http-socket", f"{LOOPBACK}:{site.port}", "--module", "cyborg.wsgi.api:application"),
        *("--master", "--lazy-apps", "--enable-threads", "--processes", "2"),
        *("--pyargv", f"--config-file {config_file}"),
    ]
    server = site.enter_context(programs.Daemon(site.directory, "uwsgi", *arguments))
    site.launch("conductor")
    agent = site.start("agent")
    eventually(lambda: server.log().count("WSGI app 0") == 2, "both processes to load", 120)
    site.add_profiles()
    agent.process.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor(1) as pool:
        try:
            patient = pool.submit(site.bind_gpu)
            eventually(lambda: site.admin.requests(state="BindStarted"))
            (request,) = site.admin.requests()
            eventually(lambda: "@cyborg-api/" in Path("/proc/net/unix").read_text(), "the bind's long wait")
            (listed,) = site.nova.requests(instance=request["instance_uuid"])
            assert listed["state"] == "BindStarted"
            assert "Give uWSGI threads" in server.log()
            assert not patient.done()
        finally:
            agent.process.send_signal(signal.SIGCONT)
    assert site.admin.request(patient.result())["state"] == "Bound"
