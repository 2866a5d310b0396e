"""Where a command's work runs."""

import ctypes
import logging
import platform
from collections.abc import Iterator
from contextlib import contextmanager

from anatomark.cli import terminal
from anatomark.runtime.runners import Runner

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # options of glibc's `mallopt`
_KEPT_BYTES, _LARGEST_KEPT = 2**27, 2**25


def keep_freed_memory() -> None:
    """In this process and its forks. glibc would else return a scan's temporaries to the system, and fetching them
    again page by page takes a tenth of the next scan's time.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT)


@contextmanager
def open_cluster(address: str | None) -> Iterator[Runner | None]:
    """The Dask cluster at `address`, if one is given."""
    if address is None:
        yield None
        return
    from anatomark.runtime.cluster import Cluster

    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # its tracebacks would bury our one line
    with Cluster(address) as cluster:
        if not cluster.threads:
            terminal.note(f"The scheduler at {address} has no workers yet; the work will wait for them.")
        yield cluster
