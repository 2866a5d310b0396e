"""Threads that share a fixed number of cores, however deeply their work nests."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

from threadpoolctl import ThreadpoolController

from anatomark.runtime.machine import available_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

# Tasks that only wait for nested work hold no core, so a few threads beyond the cores keep them all busy.
_SPARE_THREADS = 2


class _BlasLimit:
    """Holds BLAS to one thread while any caller is inside. The limit is the whole process's, so callers are counted.

    It also decorates the public kernels: on a busy machine, BLAS threads spend their time waiting for each other.
    """

    def __init__(self) -> None:
        self._lock, self._callers = threading.Lock(), 0
        self._controller: Any = None

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._controller is None:
                import scipy.linalg  # noqa: F401 (loads SciPy's own BLAS, so that it is found too)

                self._controller = ThreadpoolController()
            if not self._callers:
                self._limit = self._controller.limit(limits=1)
            self._callers += 1
        try:
            yield
        finally:
            with self._lock:
                self._callers -= 1
                if not self._callers:
                    self._limit.restore_original_limits()


single_threaded = _BlasLimit()


class Remote(Protocol):
    """Other machines, such as a `cluster.Cluster`."""

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]: ...


class Workers:
    """Runs tasks on `jobs` cores (all of them by default). BLAS stays on one thread, so `jobs` changes no result."""

    def __init__(
        self, jobs: int | None = None, progress: Callable[[int, int], None] | None = None, cluster: Remote | None = None
    ) -> None:
        """`progress` is called with the number of tasks that are done, and that are known so far."""
        self.jobs = jobs or available_cores()
        self._cores = threading.Semaphore(self.jobs)
        self._thread, self._cluster = threading.local(), cluster
        self._interrupted = False
        self._progress, self._counts, self._counting = progress, [0, 0], threading.Lock()

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """`[function(item) for item in items]`, in parallel. A task may call `map` itself.

        After a failure no later item is begun, and the error raised is that of the earliest item that fails.
        """
        items = list(items)
        failed: list[int] = []

        def run(number: int, item: Item) -> Result:
            with self._cores:
                if self._interrupted or number > min(failed, default=number):
                    raise CancelledError
                self._thread.has_core = True
                try:
                    result = function(item)
                except BaseException:
                    failed.append(number)
                    raise
            self.count(done=1)
            return result

        self.count(known=len(items))
        with self._waiting():
            pool = ThreadPoolExecutor(self.jobs + _SPARE_THREADS)
            try:
                return list(pool.map(run, range(len(items)), items))
            except KeyboardInterrupt:
                # Only the main thread hears it, and the tasks that it waits for may have minutes of nested work left.
                self._interrupted = True
                pool.shutdown(cancel_futures=True)
                self._interrupted = False
                raise
            finally:
                pool.shutdown(cancel_futures=True)

    def spread(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """`map`, on the cluster if there is one. `function`, the items and the results must be picklable."""
        if self._cluster is None:
            return self.map(function, items)
        with self._waiting():
            return self._cluster.map(function, items)

    def together(self, *tasks: Callable[[], Any]) -> list[Any]:
        """The results of unlike tasks, run in parallel."""
        return self.map(lambda task: task(), tasks)

    def count(self, done: int = 0, known: int = 0) -> None:
        """Tell `progress` of more tasks that are done, or known to come."""
        with self._counting:
            self._counts = [self._counts[0] + done, self._counts[1] + known]
            if self._progress:
                self._progress(*self._counts)

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        if not getattr(self._thread, "has_core", False):
            with single_threaded():
                yield
            return
        self._cores.release()
        try:
            yield
        finally:
            self._cores.acquire()
