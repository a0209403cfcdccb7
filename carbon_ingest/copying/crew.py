"""Shares tasks among readers that all see one instant."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

from carbon_ingest.errors import CarbonError
from carbon_ingest.items.visit import Visit
from carbon_ingest.origin.connect import Link
from carbon_ingest.origin.instant import Instant

T = TypeVar("T")


def share(
    visit: Visit, instant: Instant, readers: int, tasks: Iterable[T], work: Callable[[Link, Iterator[T]], None]
) -> None:
    """Calls `work` once a reader, and raises the first failure.

    The caller's thread is a reader too, and needs no help: one that cannot join (a full pool, a queued lock) is
    not waited for.
    """
    queue, lock = deque(tasks), threading.Lock()
    links: set[Link] = set()
    joining: set[Link] = set()
    working: list[threading.Thread] = []
    failures: list[BaseException] = []

    def remaining() -> Iterator[T]:
        with suppress(IndexError):
            while not failures:
                yield queue.popleft()

    def read(link: Link) -> None:
        try:
            links.add(link)
            work(link, remaining())
        except BaseException as error:
            with lock:
                failures.append(error)
                for other in links - {link}:
                    other.sever()
        finally:
            with lock:
                links.remove(link)

    def assist() -> None:
        with suppress(CarbonError), visit.link() as link:
            with lock:
                if not queue:
                    return
                joining.add(link)
            try:
                with instant.joined(link):
                    with lock:
                        joining.remove(link)
                        if not queue:
                            return
                        working.append(threading.current_thread())
                    read(link)
            finally:
                with lock:
                    joining.discard(link)

    helpers = [threading.Thread(target=assist, daemon=True) for _ in range(visit.reserve(min(readers, len(queue))) - 1)]
    for helper in helpers:
        helper.start()
    read(instant.link)
    with lock:
        queue.clear()
        for link in joining:
            link.sever()
    for helper in helpers:
        helper.join(None if helper in working else 0.2)
    if failures:
        raise failures[0]
