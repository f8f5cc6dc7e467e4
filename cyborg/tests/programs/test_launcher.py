"""What systemd sees of a service. It needs no broker here, so it also runs under the oldest libraries."""

import signal

import pytest

from cyborg.tests.support.programs import Daemon
from cyborg.tests.support.waiting import eventually

SERVICE = """
import sys
from oslo_config import cfg
from cyborg.cmd import launcher, startup

conf = startup.load_options(cfg.CONF, ["--config-file", "cyborg.conf"], default_config_dirs=[])
startup.start_logging(conf)
launcher.serve(conf, "idler", lambda: None, lambda: None, int(sys.argv[1]))
"""


@pytest.mark.parametrize("workers", [1, 2])
def test_it_says_that_it_is_ready_and_takes_up_debug_at_a_sighup(tmp_path, workers):
    (tmp_path / "cyborg.conf").write_text("[DEFAULT]\n")
    with Daemon(tmp_path, "python", "-c", SERVICE, workers) as service:
        service.wait_until_ready()
        assert service.log().count("idler is ready") == workers
        (tmp_path / "cyborg.conf").write_text("[DEFAULT]\ndebug = true\n")
        service.process.send_signal(signal.SIGHUP)
        service.wait_for_log("Option DEFAULT.debug changed")
        # Workers are started again.
        eventually(lambda: service.log().count("idler is ready") == (1 if workers == 1 else 4))
        service.stop()
        assert "Traceback" not in service.log()


def test_a_sighup_with_a_broken_file_changes_nothing_and_quotes_nothing(tmp_path):
    (tmp_path / "cyborg.conf").write_text("[DEFAULT]\n")
    with Daemon(tmp_path, "python", "-c", SERVICE, 1) as service:
        service.wait_until_ready()
        (tmp_path / "cyborg.conf").write_text("[DEFAULT]\npassword hunter2\n")
        service.process.send_signal(signal.SIGHUP)
        service.wait_for_log(f"The options stay as they were: {tmp_path}/cyborg.conf, line 2")
        service.stop()
        assert "hunter2" not in service.log()
