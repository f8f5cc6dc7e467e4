"""A restarted API meets its first requests all at once."""

import subprocess
import sys

# In a new process, where nothing has been used yet. Each thread dawdles at its own pace, so they overtake.
RACE = """
import sys, threading, time
from concurrent.futures import ThreadPoolExecutor
from cyborg.api import views
from cyborg.api.schemas import resources
from cyborg.api.openapi.schemas import Components
from cyborg.api.versions import Version

together = threading.Barrier(8)

def answer(number):
    def dawdle(frame, event, argument):
        if frame.f_code.co_name == "_get_datatype":
            time.sleep(0.001 * (number + 1))
            return dawdle

    together.wait()
    sys.settrace(dawdle)
    Components(Version.BASE).of(resources.Profile)
    return views.encode(resources.Request(device_profile_name="fpga", attach_handle_info={"bus": "3b"}))

with ThreadPoolExecutor(8) as pool:
    print(*{one.decode() for one in pool.map(answer, range(8))})
"""


def test_threads_may_use_the_types_of_answers_for_the_first_time_together():
    done = subprocess.run([sys.executable, "-c", RACE], capture_output=True, text=True, check=False)
    expected = '{"device_profile_name": "fpga", "attach_handle_info": {"bus": "3b"}}\n'
    assert (done.stdout, done.stderr) == (expected, "")
