"""Running many separate tasks, on this machine's processes or a cluster's, so that a worker's death loses none."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.machine import available_cores, available_memory

Item = TypeVar("Item")
Result = TypeVar("Result")
Submit = Callable[[Any], Future]

_MEMORY_SHARE = 0.7  # of what is free at the start
_WATCH_SECONDS = 1.0
_MOST_ON_WINDOWS = 61  # processes that it can wait for at once


class WorkerDied(AnatomarkError):
    """Stands in for the result of a task that ended its worker even when it ran alone."""

    def __init__(self) -> None:
        super().__init__("the process working on it died twice, most likely for lack of memory")


class Runner:
    """Hands out tasks a few at a time, so that memory stays flat however many there are."""

    death: type[BaseException]

    def each(
        self, function: Callable[[Item], Result], items: Iterable[Item], memory: Callable[[Item], float] | None = None
    ) -> Iterator[tuple[Item, Result | WorkerDied]]:
        """Each item with its result, as they finish. `function` is sent once to each worker, whatever it holds.

        `memory` estimates the bytes that an item takes. Both must be picklable.
        """
        waiting = deque(items)
        while waiting:
            for suspect in (yield from self._until_a_death(function, waiting, memory)):
                if (yield from self._until_a_death(function, deque([suspect]), None)):
                    yield suspect, WorkerDied()

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """`[function(item) for item in items]`."""
        results = {}
        for (number, _), result in self.each(_Numbered(function), enumerate(items)):
            if isinstance(result, WorkerDied):
                raise result
            results[number] = result
        return [results[number] for number in range(len(results))]

    def _pool(self, function: Callable[[Any], Any], tasks: int) -> AbstractContextManager[Submit]:
        raise NotImplementedError

    def _has_room(self, tasks: int, memory: float) -> bool:
        """Whether so many tasks, which take so many bytes in all, may be under way at once."""
        raise NotImplementedError

    def _watch(self) -> None:
        """Called while tasks are under way, to raise an error if they would never finish."""

    def _until_a_death(
        self, function: Callable[[Item], Result], waiting: deque[Item], memory: Callable[[Item], float] | None
    ) -> Generator[tuple[Item, Result], None, list[Item]]:
        """Yields results, and returns the items that were under way if a worker's death stopped them."""
        running: dict[Future, tuple[Item, float]] = {}
        suspects: list[Item] = []
        need = None
        with self._pool(function, len(waiting)) as submit:
            while running or (waiting and not suspects):
                while waiting and not suspects:
                    if need is None:
                        need = memory(waiting[0]) if memory else 0.0
                    if running and not self._has_room(len(running) + 1, need + sum(n for _, n in running.values())):
                        break
                    item = waiting.popleft()
                    try:
                        running[submit(item)] = item, need
                    except self.death:
                        suspects.append(item)
                    need = None
                self._watch()
                for future in wait(running, _WATCH_SECONDS, FIRST_COMPLETED).done:
                    item = running.pop(future)[0]
                    if isinstance(future.exception(), self.death):
                        suspects.append(item)
                    else:
                        yield item, future.result()
        return suspects


class Processes(Runner):
    """Up to `jobs` processes here (one a core by default), as threads would spend much of their time on the GIL.

    No task runs in the caller's own process, not even a single one, so that no crash can end it.
    """

    death = BrokenProcessPool

    def __init__(self, jobs: int | None = None) -> None:
        self.jobs = jobs or available_cores()
        if sys.platform == "win32":
            self.jobs = min(self.jobs, _MOST_ON_WINDOWS)

    def each(
        self, function: Callable[[Item], Result], items: Iterable[Item], memory: Callable[[Item], float] | None = None
    ) -> Iterator[tuple[Item, Result | WorkerDied]]:
        items, needs = list(items), {}
        if memory and min(self.jobs, len(items)) > 1:  # an estimate reads a header, which may crash too
            estimates = super().each(_Numbered(memory), enumerate(items))
            needs = {id(items[number]): need for (number, _), need in estimates if not isinstance(need, WorkerDied)}
        yield from super().each(function, items, lambda item: needs.get(id(item), 0.0))

    @contextmanager
    def _pool(self, function: Callable[[Any], Any], tasks: int) -> Iterator[Submit]:
        self._memory = _MEMORY_SHARE * available_memory()
        context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        pool = ProcessPoolExecutor(min(self.jobs, tasks), context, _start_worker, (function,))
        try:
            yield lambda item: pool.submit(_run_task, item)
        finally:
            pool.shutdown(cancel_futures=True)

    def _has_room(self, tasks: int, memory: float) -> bool:
        return tasks <= 2 * self.jobs and memory <= self._memory


class InProcess(Runner):
    """One task after another in the caller's process, for tasks that keep every core busy themselves."""

    def each(
        self, function: Callable[[Item], Result], items: Iterable[Item], memory: Callable[[Item], float] | None = None
    ) -> Iterator[tuple[Item, Result | WorkerDied]]:
        return ((item, function(item)) for item in items)


class _Numbered:
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def __call__(self, pair: tuple[int, Any]) -> Any:
        return self.function(pair[1])


_task: Callable[[Any], Any]


def _start_worker(function: Callable[[Any], Any]) -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    global _task
    _task = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__  # a progress bar's lock may have been forked while held
    threading.Thread(target=end_with_parent, daemon=True).start()


def _run_task(item: Any) -> Any:
    return _task(item)
