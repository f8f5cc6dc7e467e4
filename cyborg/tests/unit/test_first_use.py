"""A restarted API meets its first requests all at once."""

import subprocess
import sys

# In a new process, where nothing has been used yet. Each thread dawdles at its own pace, so they overtake.
RACE = """
import cyborg.cmd  # As each program does, which chooses the threading backend.
import sys, threading, time, wsme.types
from concurrent.futures import ThreadPoolExecutor
from wsme.rest.json import encode_result
from cyborg.api.schemas import resources
from cyborg.api.openapi.schemas import Components
from cyborg.api.versions import Version

together, dawdled = threading.Barrier(8), set()

def answer(number):
    def dawdle(frame, event, argument):
        if frame.f_code.co_filename == wsme.types.__file__:
            dawdled.add(number)
            time.sleep(0.0001 * (number + 1))
            return dawdle

    together.wait()
    sys.settrace(dawdle)
    retirement = resources.Retirement.at(Version.BASE, messages=["gone"], provider_uuids=[])
    encoded = encode_result(retirement, resources.Retirement)
    Components(Version.BASE).of(resources.Profile)
    return encoded

with ThreadPoolExecutor(8) as pool:
    print(*set(pool.map(answer, range(8))), len(dawdled))
"""


def test_threads_may_use_the_types_of_answers_for_the_first_time_together():
    done = subprocess.run([sys.executable, "-c", RACE], capture_output=True, text=True, check=False)
    expected = '{"messages": ["gone"], "provider_uuids": []} 8\n'
    assert (done.stdout, done.stderr) == (expected, "")
