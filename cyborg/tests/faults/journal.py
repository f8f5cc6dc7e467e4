"""What happened in a run, for its verdict and for whoever reads the services' logs afterwards."""

import threading
from collections import Counter
from datetime import datetime


class Journal:
    def __init__(self, path):
        self.path = path
        path.touch()
        self.counts = Counter()
        # Pairs of a kind and its details.
        self.violations = []
        self._lock = threading.Lock()

    def record(self, event, detail=""):
        with self._lock, self.path.open("a") as file:
            self.counts[event] += 1
            print(datetime.now(), event, detail, file=file)

    def violation(self, kind, detail):
        self.record(f"VIOLATION: {kind}", detail)
        self.violations.append((kind, detail))

    def end(self):
        return "\n".join(self.path.read_text().splitlines()[-100:])

    def server_error(self, detail):
        self.violation("server error", detail)
