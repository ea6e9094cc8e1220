"""Sells one item under a lock, with Python's standard library alone.

    python3 lock.py http://127.0.0.1:7410 http://127.0.0.1:3000/stock/42
"""

import json
import os
import sys
import threading
import time
import uuid
from urllib.error import HTTPError
from urllib.request import Request, urlopen


def send(method, url, headers, body=None, timeout=5):
    data = None if body is None else json.dumps(body).encode()
    request = Request(url, data, {"Content-Type": "application/json", **headers}, method=method)
    try:
        with urlopen(request, timeout=timeout) as response:
            return json.loads(response.read() or "null")
    except HTTPError as error:
        if error.headers.get_content_type() == "application/problem+json":
            error.msg = error.read().decode()  # It has a `code`, and a `detail` that says what to do.
        raise


class LeaseLost(Exception):
    pass


class Lease:
    """Holds a resource for the length of a `with` block, and renews it in the background."""

    def __init__(self, service, resource, ttl=30, wait=10):
        self.service, self.resource, self.ttl, self.wait = service, resource, ttl, wait
        self.identity = {"id": str(uuid.uuid4()), "resources": resource}
        self.ended = threading.Event()
        self.valid_until = 0

    def __enter__(self):
        terms = {"ttlMs": round(self.ttl * 1000), "waitMs": round(self.wait * 1000)}
        self.fence = self._extend("acquire", terms, timeout=self.wait + 5)["fence"]
        threading.Thread(target=self._keep_alive, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.ended.set()
        try:
            self._call("release", self.identity)
        except OSError:
            pass  # The lease ends with its TTL.

    def request(self, method, url, body=None):
        """A request with the fence. The guard has the last word; the clock only saves it the trouble."""
        if self.ended.is_set() or time.monotonic() >= self.valid_until:
            raise LeaseLost(self.resource)
        try:
            return send(method, url, {"Fencing-Token": self.fence}, body)
        except HTTPError as error:
            if error.headers["Fencing-Error"] != "STALE_TOKEN":
                raise
            self.ended.set()
            # If Redis has lost its counter, this lifts the next token above the guard's mark.
            self._call("mark", {"resource": self.resource, "mark": int(error.headers["Fencing-Mark"])})
            raise LeaseLost(self.resource) from error

    def _keep_alive(self):
        pause = self.ttl / 3
        while not self.ended.wait(pause):
            try:
                self._extend("renew", {}, timeout=self.ttl / 3)
                pause = self.ttl / 3
            except OSError as error:
                if getattr(error, "code", None) == 409 or time.monotonic() >= self.valid_until:
                    self.ended.set()
                pause = self.ttl / 10

    def _extend(self, route, terms, timeout):
        sent_at = time.monotonic()
        answer = self._call(route, {**self.identity, **terms}, timeout)
        self.valid_until = sent_at + answer["validForMs"] / 1000
        return answer

    def _call(self, route, body, timeout=5):
        key = {"Authorization": "Bearer " + os.environ.get("FENCEPOST_API_KEY", "")}
        return send("POST", f"{self.service}/v1/{route}", key, body, timeout)


if __name__ == "__main__":
    service, stock = sys.argv[1:]
    with Lease(service, "stock:42") as lease:
        count = lease.request("GET", stock)["count"]
        lease.request("PUT", stock, {"count": count - 1})
    print(count - 1, "left")
