"""Threads that share a fixed number of cores, however deeply their work nests."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Result = TypeVar("Result")

# Tasks that only wait for nested work hold no core, so a few threads beyond the cores keep them all busy.
_SPARE_THREADS = 2


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    """Runs tasks on `jobs` cores (all of them by default). BLAS stays on one thread, so results do not vary with `jobs`."""

    def __init__(self, jobs: int | None = None) -> None:
        self.jobs = jobs or available_cores()
        self._cores = threading.Semaphore(self.jobs)
        self._thread = threading.local()

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """`[function(item) for item in items]`, in parallel. A task may call `map` itself."""

        def run(item: Item) -> Result:
            with self._cores:
                self._thread.has_core = True
                return function(item)

        with self._waiting():
            pool = ThreadPoolExecutor(self.jobs + _SPARE_THREADS)
            try:
                return list(pool.map(run, items))
            finally:
                pool.shutdown(cancel_futures=True)

    def together(self, *tasks: Callable[[], Any]) -> list[Any]:
        """The results of unlike tasks, run in parallel."""
        return self.map(lambda task: task(), tasks)

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        if not getattr(self._thread, "has_core", False):
            with threadpool_limits(1):
                yield
            return
        self._cores.release()
        try:
            yield
        finally:
            self._cores.acquire()
