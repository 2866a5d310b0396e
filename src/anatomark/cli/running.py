"""Where a command's work runs."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from anatomark.cli import terminal
from anatomark.runtime.runners import Runner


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
