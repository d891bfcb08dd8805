"""A client that keeps asking while the cluster changes."""

import http.client
import ssl
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

PAUSE = 0.25
# What kubelets give a request for their lease.
TIMEOUT = 10


@dataclass
class Tally:
    requests: int = 0
    failures: list[str] = field(default_factory=list)


@contextmanager
def polling(url: str, tls: Callable[[], ssl.SSLContext | None] = lambda: None) -> Iterator[Tally]:
    """Each request has a connection of its own, and none is repeated."""
    tally, is_over = Tally(), threading.Event()

    def poll() -> None:
        while not is_over.wait(PAUSE):
            tally.requests += 1
            try:
                with urllib.request.urlopen(url, timeout=TIMEOUT, context=tls()) as reply:
                    reply.read()
            except (AssertionError, OSError, http.client.HTTPException) as error:
                tally.failures.append(f"{time.strftime('%T')} {error}")

    client = threading.Thread(target=poll)
    client.start()
    try:
        yield tally
    finally:
        is_over.set()
        client.join()
