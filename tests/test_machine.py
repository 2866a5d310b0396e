import os
from types import SimpleNamespace

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from anatomark.landmarks.detector import Candidates, Location
from anatomark.landmarks.members import MergedDetector
from anatomark.registration import symmetric_demons
from anatomark.runtime import machine
from anatomark.sparse import ksvd, omp

SLURM = {
    "self": "0::/slurm/job_7/step_0",
    "slurm/job_7/step_0/cpu.max": "max 100000",
    "slurm/job_7/step_0/memory.max": "max",
    "slurm/job_7/step_0/memory.current": "100",
    "slurm/job_7/cpu.max": "250000 100000",
    "slurm/job_7/memory.max": "8000",
    "slurm/job_7/memory.current": "7000",
    "slurm/job_7/memory.stat": "anon 2000\nactive_file 1000\ninactive_file 4000",
}
# Version 1, where a container sees its own group at the root, under the name that the host gives it.
DOCKER = {
    "self": "4:cpu,cpuacct:/docker/ab12\n3:memory:/docker/ab12\n1:name=systemd:/docker/ab12",
    "cpu/cpu.cfs_quota_us": "300000",
    "cpu/cpu.cfs_period_us": "100000",
    "memory/memory.limit_in_bytes": "8000",
    "memory/memory.usage_in_bytes": "7000",
    "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 5000",
}


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    return write


@pytest.mark.parametrize("files", [SLURM, DOCKER])
def test_quotas_bound_the_cores_and_the_memory(cgroups, files):
    cgroups(files)
    assert (machine.available_cores(), machine.available_memory()) == (3, 6000)


@pytest.mark.parametrize("files", [{}, {"self": "1:cpu:/", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "9"}])
def test_without_a_quota_the_whole_machine_is_used(cgroups, files):
    cgroups(files)
    assert machine.available_cores() == 64 and machine.available_memory() > 2**20


def detector_reading(place):
    member = SimpleNamespace(find=lambda view: Candidates(np.asarray(place), np.ones(1)))
    return MergedDetector(((member,),), step=1.0)


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        (lambda image: symmetric_demons(image, np.ones((8, 8, 8))), (8, 8, 8)),
        (lambda signals: omp(signals, np.eye(8), 2), (20, 8)),
        (lambda place: detector_reading(place).detect(None, Location(np.eye(3), np.zeros((1, 3)))), (1, 3)),
        (lambda signals: ksvd(signals, atoms=4, sparsity=2), (20, 8)),
    ],
)
def test_public_kernels_hold_blas_to_one_thread_and_restore_it(call, shape):
    def threads():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    class Watching:
        def __array__(self, dtype=None, copy=None):
            seen.update(threads())
            return np.random.default_rng(0).random(shape).astype(dtype or float)

    seen = set()
    with threadpool_limits(2):
        call(Watching())
        assert (seen, threads()) == ({1}, {2})
