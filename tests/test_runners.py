import os
import time
from functools import partial
from itertools import pairwise

import pytest

from anatomark.runtime.runners import Processes, WorkerDied


def square_or_die(folder, number):
    """The process ends at 3 the first time, and at 5 every time."""
    if number == 5 or (number == 3 and not (folder / "died").exists()):
        (folder / "died").touch()
        os._exit(1)
    return number**2


def all_the_memory(_):
    return 1e18


def span(_):
    start = time.monotonic()
    time.sleep(0.03)
    return start, time.monotonic()


def test_a_dead_worker_loses_only_the_task_that_always_ends_it(tmp_path):
    pairs = list(Processes(2).each(partial(square_or_die, tmp_path), range(12)))
    assert sorted(number for number, _ in pairs) == list(range(12))
    results = dict(pairs)
    assert isinstance(results.pop(5), WorkerDied)
    assert results == {number: number**2 for number in results}


@pytest.mark.parametrize(("jobs", "numbers"), [(1, [5]), (2, [5]), (1, [5, 2]), (2, [5, 1, 2])])
def test_no_crash_ends_the_caller_even_in_the_first_task_or_its_estimate(tmp_path, jobs, numbers):
    task = partial(square_or_die, tmp_path)
    results = dict(Processes(jobs).each(task, numbers, memory=task))
    assert isinstance(results.pop(5), WorkerDied)
    assert results == {number: number**2 for number in numbers[1:]}


def test_windows_gets_no_more_processes_than_it_can_wait_for(monkeypatch):
    monkeypatch.setattr("sys.platform", "win32")
    assert Processes(128).jobs == 61


def test_map_keeps_the_order_and_raises_errors():
    assert Processes(2).map(abs, range(0, -9, -1)) == list(range(9))
    with pytest.raises(ValueError, match="literal"):
        Processes(2).map(int, ["1", "2", "x"])


def test_tasks_too_large_to_share_the_memory_take_turns():
    spans = sorted(result for _, result in Processes(2).each(span, range(5), all_the_memory))
    assert len(spans) == 5 and all(first[1] <= second[0] for first, second in pairwise(spans))
