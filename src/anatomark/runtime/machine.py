"""The cores and memory that this process may use, which under Slurm or Docker are fewer than the machine has."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def available_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _cgroups("cpu"):
        match _words(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if quota.isdigit():
                cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def available_memory() -> int:
    """Bytes. Cached files count as free, since the system drops them before it ends a process."""
    import psutil

    free = psutil.virtual_memory().available
    for group in _cgroups("memory"):
        match _words(group, "memory.max", "memory.current", "memory.limit_in_bytes", "memory.usage_in_bytes"):
            case [limit, used] if limit.isdigit():
                words = _words(group, "memory.stat")
                stat = dict(zip(words[::2], words[1::2], strict=True))
                cached = sum(
                    int(stat.get(f"total_{key}", stat.get(key, 0))) for key in ("active_file", "inactive_file")
                )
                free = min(free, int(limit) - int(used) + cached)
    return free


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of those above it, in version 1 or 2. Any may set a limit."""
    for line in _words(_MEMBERSHIP.parent, _MEMBERSHIP.name):
        if line.count(":") >= 2:
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = PurePosixPath(name.lstrip("/"))
                yield from (_CGROUPS / (controllers and controller) / group for group in (own, *own.parents))


def _words(folder: Path, *names: str) -> list[str]:
    """The words in those of the files that can be read."""
    return [word for name in names if os.access(folder / name, os.R_OK) for word in (folder / name).read_text().split()]
