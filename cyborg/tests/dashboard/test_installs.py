"""The manual's steps deploy the plugin that pip has installed from its wheel."""

import os

from cyborg.local.dashboard.accounts import PASSWORD
from cyborg.tests.dashboard.places import host_page
from cyborg.tests.packaging.forms import installed_wheel, run

_SETTINGS = """
import shutil
from cyborg_dashboard.demo.settings import *

COMPRESS_OFFLINE = True
POLICY_FILES_PATH = shutil.copytree(POLICY_FILES_PATH, os.path.abspath("conf"), dirs_exist_ok=True)
"""
# The manual's commands, and then the page that is named. One process does all, since Horizon loads slowly.
_DEPLOY = """
import sys, cyborg_dashboard, django, django.core.management, django.test
print(cyborg_dashboard.__file__)
django.setup()
django.core.management.call_command("collectstatic", "--noinput", "--link")
django.core.management.call_command("compress", "--force", stderr=sys.stdout)
client = django.test.Client(headers={"host": "localhost"})
client.post("/auth/login/", {"region": "default", "username": "admin", "password": sys.argv[1]})
print(client.get(sys.argv[2]).content.decode())
"""


def test_pages_are_compressed_offline_and_a_policy_file_hides_an_action(stack, tmp_path):
    (tmp_path / "deployed.py").write_text(_SETTINGS)
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf/cyborg_policy.yaml").write_text('"cyborg:host:retire": "!"\n')
    installed = installed_wheel("dashboard", tmp_path)
    output = run(
        *(
            os.environ["CYBORG_TEST_DASHBOARD_PYTHON"],
            "-c",
            _DEPLOY,
            PASSWORD,
            host_page(stack.admin, "sim3"),
        ),
        cwd=tmp_path,
        DJANGO_SETTINGS_MODULE="deployed",
        CYBORG_DEMO_KEYSTONE=f"{stack.keystone_url}/v3",
        PYTHONPATH=str(installed),
        no_proxy="*",
    )
    assert output.startswith(str(installed))
    assert "Error parsing" not in output
    assert ("Drain Host" in output, "Retire Host" in output) == (True, False)
