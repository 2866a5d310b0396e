"""Against a real scheduler in this process, and workers in processes of their own, all on loopback."""

import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from result_files import contents

from anatomark.landmarks.categories import register_pairs
from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.workers import Workers

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")

SCHEDULER = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path_factory.mktemp("dask"))}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, scheduler_kwargs=SCHEDULER, **options) as workers,
        distributed.Client(workers, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def cluster(client):
    from anatomark.runtime.cluster import Cluster

    with Cluster(client.scheduler.address) as cluster:
        yield cluster


def test_pairwise_registrations_equal_the_local_ones(client, cluster):
    patches = np.random.default_rng(0).normal(size=(3, 8, 8, 8)).astype(np.float32)
    pairs = np.array([(0, 1), (0, 2), (1, 2)])
    before = tasks_seen(client)
    remote = register_pairs(patches, pairs, Workers(1, cluster=cluster))
    assert tasks_seen(client) > before
    for there, here in zip(remote, register_pairs(patches, pairs, Workers(1)), strict=True):
        np.testing.assert_array_equal(there, here)


def test_the_function_is_sent_once_to_each_worker(client, cluster, tmp_path):
    class Heavy:
        def __call__(self, _):
            time.sleep(0.01)
            return os.getpid()

        def __getstate__(self):
            return {"log": str(tmp_path / "arrivals")}

        def __setstate__(self, state):
            with open(state["log"], "a") as log:  # noqa: PTH123
                print(os.getpid(), file=log)

    assert set(cluster.map(Heavy(), range(30))) <= (workers := set(client.run(os.getpid).values()))
    arrivals = [int(line) for line in (tmp_path / "arrivals").read_text().split()]
    assert sorted(pid for pid in arrivals if pid != os.getpid()) == sorted(workers)


def test_folds_equal_the_local_ones(run, client, cohort, tmp_path):
    (tmp_path / "data").mkdir()
    for part in ("images", "landmarks"):
        (tmp_path / "data" / part).symlink_to(cohort / part)
    command = "crossval", tmp_path / "data", "--folds", 2, "--effort", 0.01, "-j", 1
    assert run(*command, "-o", tmp_path / "here").code == 0
    before = tasks_seen(client)
    assert run(*command, "-o", tmp_path / "there", "--scheduler", client.scheduler.address).code == 0
    assert tasks_seen(client) - before == 2 + 8
    assert contents(tmp_path / "there") == contents(tmp_path / "here")


def test_predictions_equal_the_local_ones_though_a_worker_is_killed(run, client, model_path, cohort, tmp_path):
    assert run("predict", model_path, cohort, "-o", tmp_path / "here", "-j", 1).code == 0
    pids = client.run(os.getpid)

    def kill_a_busy_worker():
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            if busy := [address for address, tasks in client.processing().items() if tasks]:
                return os.kill(pids[busy[0]], signal.SIGKILL)
        raise TimeoutError

    with ThreadPoolExecutor(1) as pool:
        killing = pool.submit(kill_a_busy_worker)
        result = run("predict", model_path, cohort, "-o", tmp_path / "there", "--scheduler", client.scheduler.address)
        killing.result()
    assert result.code == 0 and contents(tmp_path / "there") == contents(tmp_path / "here")


def test_a_scheduler_that_does_not_answer_gets_one_line(run, model_path, cohort, tmp_path):
    with socket.socket() as silent, dask.config.set({"distributed.comm.timeouts.connect": "200ms"}):
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        result = run("predict", model_path, cohort, "-o", tmp_path / "out", "--scheduler", address)
    assert result.code == 1 and result.err.count("\n") == 1 and "no Dask scheduler" in result.err


def test_a_worker_of_another_version_is_named_before_and_during_the_work(client, cluster):
    from anatomark.runtime.cluster import Cluster

    def pretend(version, dask_worker):
        def versions(packages=None):
            report = distributed.versions.get_versions(packages)
            return report | {"packages": report["packages"] | {"distributed": version}}

        dask_worker.handlers["versions"] = versions

    worker = min(client.nthreads())
    client.run(pretend, "2024.8.0", workers=[worker])
    try:
        for attempt in (lambda: Cluster(client.scheduler.address), lambda: cluster.map(abs, [1])):
            with pytest.raises(AnatomarkError, match=f"the worker {worker} has distributed 2024.8.0, but"):
                attempt()
    finally:
        client.run(pretend, distributed.__version__, workers=[worker])


def tasks_seen(client):
    return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
