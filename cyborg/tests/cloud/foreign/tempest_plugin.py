"""Run cyborg-tempest-plugin's tests, and write the outcome to the file that is named.

Tempest's own tests are never even loaded: some of them reach beyond the cloud.
"""

import json
import sys
import unittest
from pathlib import Path

import cyborg_tempest_plugin


class Result(unittest.TextTestResult):
    passed = 0

    def addSuccess(self, test):  # noqa: N802
        super().addSuccess(test)
        self.passed += 1


package = Path(cyborg_tempest_plugin.__file__).parent
suite = unittest.defaultTestLoader.discover(str(package / "tests"), top_level_dir=str(package.parent))
result = unittest.TextTestRunner(resultclass=Result, verbosity=2).run(suite)
problems = [f"{test}\n{trace}" for test, trace in (*result.errors, *result.failures)]
Path(sys.argv[1]).write_text(json.dumps({"passed": result.passed, "problems": problems}))
