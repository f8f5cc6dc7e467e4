"""schemathesis against the served document. CYBORG_FUZZ_EXAMPLES asks for a longer run, with a new seed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from cyborg.api.versions import HEADER, MAXIMUM, Version
from cyborg.tests.support import described
from cyborg.tests.support.clients import ADMIN, SERVICE_TOKEN
from cyborg.tests.support.programs import environment

pytestmark = pytest.mark.slow
EXAMPLES = os.environ.get("CYBORG_FUZZ_EXAMPLES")
LONG = ["--max-examples", EXAMPLES]
SHORT = ["--max-examples", "3", "--seed", "1", "--phases", "examples,coverage,fuzzing"]


@pytest.mark.timeout(0 if EXAMPLES else 1200)
@pytest.mark.usefixtures("stock")
@pytest.mark.parametrize("version", [MAXIMUM, Version.BASE] if EXAMPLES else [MAXIMUM], ids=str)
def test_schemathesis_finds_no_fault_and_reaches_every_operation(site, tmp_path, version):
    # Enough for the deletions not to run out.
    site.admin.profile("many", {"resources:FPGA": "40"})
    site.admin.create("many")
    site.run()
    headers = {"X-Auth-Token": ADMIN, "X-Service-Token": SERVICE_TOKEN, HEADER: f"accelerator {version}"}
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "--no-color"),
        *("--config-file", Path(__file__).with_name("schemathesis.toml")),
        *("run", f"{site.url}/v2/openapi.json", "--url", site.url),
        *(f"--header={name}: {value}" for name, value in headers.items()),
        *(LONG if EXAMPLES else SHORT),
    ]
    # pytest shows its report if the test fails.
    assert (
        subprocess.run(command, cwd=tmp_path, env=environment(tmp_path, CYBORG_URL=site.url)).returncode == 0
    )

    # A 409 is about a record too, and whether it comes depends on how far an agent has got.
    answers = [line.split(" ", 1) for line in (tmp_path / "answers").read_text().splitlines()]
    reached = {label for status, label in answers if status.startswith("2") or status == "409"}
    assert described.operations(version).keys() - reached == set()
