"""A steady stream of writes in the background, and what it does to the median of `/recommend`."""

import http.client
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import orjson

from benchmarks.harness.wrk import wrk


class Stream:
    """While it is entered, it sends the next of `bodies` at this many calls a second."""

    def __init__(self, url, method, path, bodies, rate):
        self._address, self._route = urlsplit(url).netloc, (method, path)
        self._bodies, self._rate = bodies, rate
        self._calls = self._seconds = 0

    @property
    def calls_per_second(self):
        """As achieved. Each call waits for the reply to the last."""
        return self._calls / self._seconds

    def __enter__(self):
        self._stop, self._thread = threading.Event(), ThreadPoolExecutor(1)
        self._sending = self._thread.submit(self._send)
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.shutdown()
        self._sending.result()

    def _send(self):
        connection = http.client.HTTPConnection(self._address, timeout=60)
        began = due = time.perf_counter()
        while not self._stop.wait(max(due - time.perf_counter(), 0)):
            body = orjson.dumps(next(self._bodies))
            connection.request(*self._route, body, {"Content-Type": "application/json"})
            reply = connection.getresponse()
            content = reply.read()
            assert reply.status == 200, content
            self._calls, due = self._calls + 1, due + 1 / self._rate
        self._seconds += time.perf_counter() - began
        connection.close()


def median_ms_during(stream, target):
    with stream:
        return wrk(target, 1).median_ms
