"""tools/private_names.py finds each way to reach into another package, and lets our own names be."""

import runpy
from pathlib import Path

import pytest

findings = runpy.run_path(str(Path(__file__).parents[3] / "tools/private_names.py"))["findings"]
SUBCLASS = "from oslo_policy import policy\nclass Ours(policy.Enforcer):\n    "


def found_in(root, text, name="cyborg/sample.py", exceptions=()):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_text(text)
    return list(findings(root, dict.fromkeys(exceptions, "A reason.")))


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("import oslo_messaging._drivers.base", "_drivers"),
        ("from oslo_messaging._drivers import base", "_drivers"),
        ("from oslo_messaging.transport import _transport_opts as options", "_transport_opts"),
        ("import oslo_messaging\noslo_messaging.transport._transport_opts", "_transport_opts"),
        ("server._on_incoming = None", "_on_incoming"),
        ("server._executor_cls()  # noqa", "_executor_cls"),
        ("class Ours:\n    def size(self): return self._conf._namespace", "_namespace"),
        ("from oslo_config import cfg\nclass Ours:\n    _opts = cfg.CONF._opts", "_opts"),
        (SUBCLASS + "def _load_policy_file(self): pass", "_load_policy_file"),
        (SUBCLASS + "def load(self): super()._record_file_rules()", "_record_file_rules"),
        (SUBCLASS + "def forget(self): self._file_cache = {}", "_file_cache"),
        (SUBCLASS + "pass\nclass Later(Ours):\n    _get_policy_path = None", "_get_policy_path"),
        ("from absent import Base\nclass Ours(Base):\n    def _hook(self): pass", "not installed"),
        ("create_engine(url, _engine_target=None)", "_engine_target"),
        ("getattr(server, '_poll_style_listener', None)", "_poll_style_listener"),
        ("vars(server)['_listener']", "_listener"),
        ("import pynvml\nmonkeypatch.setattr(pynvml, '_cache', {})", "_cache"),
        ("mock.patch.object(server, '_start')", "_start"),
        ("mock.patch('wsme.types._get_datatype')", "_get_datatype"),
        ("importlib.import_module('oslo_messaging._drivers')", "_drivers"),
        ("from oslo_config import cfg\ncfg.ConfigParser = None", "changes oslo_config.cfg.ConfigParser"),
        (
            "import cheroot.server\ncheroot.server.HTTPServer.timeout += 1",
            "changes cheroot.server.HTTPServer",
        ),
        ("import requests as http\ndel http.get", "changes requests.get"),
        ("import requests\nsetattr(requests, 'get', None)", "changes requests"),
    ],
)
def test_each_form_is_found_at_its_line(tmp_path, text, named):
    (finding,) = found_in(tmp_path, text)
    assert finding.startswith(f"cyborg/sample.py:{len(text.splitlines())}: ")
    assert named in finding


@pytest.mark.parametrize(
    "text",
    [
        "from cyborg.privsep import _client\n_client._started = getattr(_client, '_stopped')",
        "class Ours:\n    def _size(self): pass\n    def fits(self, other): return other._size()",
        SUBCLASS + "def _ours_alone(self): self._also_ours = self.rules",
        "import os, sys\nsys.argv = [row._asdict(), kind._fields_, kind.__name__]\nos._exit(1)",
    ],
)
def test_our_own_names_and_documented_ones_pass(tmp_path, text):
    assert found_in(tmp_path, text) == []


@pytest.mark.parametrize(
    "name", ["setup.py", "benchmarks/a.py", "cyborg/tests/a.py", "doc/a.py", "tools/a.py"]
)
def test_all_of_the_code_is_checked(tmp_path, name):
    assert found_in(tmp_path, "server._stop()", name) == [f"{name}:1: uses the private attribute _stop"]


def test_there_are_at_most_three_exceptions_and_each_is_needed(tmp_path):
    names = [f"cyborg/{letter}.py" for letter in "abcd"]
    for number, name in enumerate(names[:3], 1):
        assert found_in(tmp_path, "server._stop()", name, names[:number]) == []
    assert found_in(tmp_path, "server._stop()", names[3], names) == ["There may be at most 3 exceptions."]
    assert found_in(tmp_path, "", names[3], names[1:])[0] == "cyborg/d.py no longer needs its exception."
