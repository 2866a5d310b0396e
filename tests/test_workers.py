import signal
import threading
import time

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from anatomark.runtime.workers import Workers


def test_results_keep_their_order():
    assert Workers(3).map(lambda n: time.sleep((5 - n) / 1000) or n, iter(range(6))) == list(range(6))
    assert Workers(3).map(str, []) == []
    assert Workers(3).together(lambda: "a", lambda: 2) == ["a", 2]


@pytest.mark.parametrize("jobs", [1, 2, 3])
def test_nested_work_uses_every_core_and_no_more(jobs):
    workers, running, crowds = Workers(jobs), set(), []
    all_busy = threading.Barrier(jobs, timeout=20)

    def leaf(n):
        running.add(threading.get_ident())
        all_busy.wait()
        time.sleep(0.001)
        crowds.append(len(running))
        running.remove(threading.get_ident())
        return n

    def branch(_):
        return sum(workers.map(leaf, range(6)))

    assert workers.map(lambda _: workers.map(branch, range(2)), range(3)) == [[15, 15]] * 3
    assert max(crowds) == jobs


def test_a_nested_failure_reaches_the_caller_and_loses_no_core():
    workers = Workers(1)
    with pytest.raises(ZeroDivisionError):
        workers.map(lambda _: workers.map(lambda n: 1 / n, [1, 0, 2]), range(3))
    assert workers.map(abs, [-1]) == [1]


def test_a_failure_stops_work_that_has_not_begun():
    begun = []

    def task(n):
        begun.append(n)
        time.sleep(0.3 if n == 0 else 0.001)
        return 1 / (n - 1)

    with pytest.raises(ZeroDivisionError):
        Workers(2).map(task, range(100))
    assert len(begun) < 20


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_an_interrupt_stops_nested_work_and_the_workers_serve_again():
    workers, begun = Workers(1), []

    def task(n):
        begun.append(n)
        if len(begun) == 5:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.01)

    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    try:
        with pytest.raises(KeyboardInterrupt):
            workers.map(lambda _: workers.map(task, range(200)), range(1))
    finally:
        signal.signal(signal.SIGINT, usual)
    assert len(begun) < 100 and workers.map(abs, [-1]) == [1]


def test_progress_counts_nested_tasks():
    reports = []
    workers = Workers(2, lambda done, known: reports.append((done, known)))
    workers.map(lambda _: workers.map(abs, range(3)), range(2))
    assert reports[-1] == (8, 8) and reports == sorted(reports) and all(done <= known for done, known in reports)


def test_blas_has_one_thread_inside_and_its_own_number_after():
    def threads(_=None):
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    workers = Workers(2)
    workers.map(abs, [1])
    with threadpool_limits(2, "blas"):
        before = threads()
        assert workers.map(lambda _: (workers.map(abs, [1]), threads())[1], range(2)) == [{1}, {1}]
        assert threads() == before
