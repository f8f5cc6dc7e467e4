"""Users who claim and release without a pause, through a load balancer. None of them ever tries again."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

from cyborg.tests.support.clients import SERVICE_TOKEN, Api, new_uuid
from cyborg.tests.support.waiting import eventually


class Claimants:
    def __init__(self, url):
        self._urls = [url]
        self._pool = ThreadPoolExecutor()
        self._stopping = threading.Event()
        self._rounds = {}

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._stopping.set()
        self._pool.shutdown()
        for work in self._rounds:
            work.result()

    def add(self, profile, hostname, provider, use=lambda: None):
        """`use` is called while the claim is held."""
        rounds = []
        self._rounds[self._pool.submit(self._claim, rounds, profile, hostname, provider, use)] = rounds

    def balance_over(self, *urls):
        """Return once no request is under way elsewhere."""
        self._urls = urls
        self.see_progress()

    def see_progress(self):
        """Wait for each to make a whole round that starts from now."""
        wanted = {work: len(rounds) + 2 for work, rounds in self._rounds.items()}

        def is_made():
            for work in filter(lambda work: work.done(), wanted):
                work.result()
            return all(len(self._rounds[work]) >= count for work, count in wanted.items())

        eventually(is_made, "claims to go on")

    @property
    def count(self):
        return sum(map(len, self._rounds.values()))

    def _claim(self, rounds, profile, hostname, provider, use):
        calls = itertools.count()

        def nova():
            urls = self._urls
            return Api(urls[next(calls) % len(urls)], "blue:member,reader", service_token=SERVICE_TOKEN)

        while not self._stopping.wait(0.2):
            server = new_uuid()
            nova().get("/device_profiles", name=profile)
            (request,) = nova().create(profile)
            nova().bind([request], hostname, provider, server)
            assert [one["state"] for one in nova().requests(instance=server)] == ["Bound"]
            use()
            nova().delete(request)
            rounds.append(request)
