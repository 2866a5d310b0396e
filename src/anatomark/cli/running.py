"""Where a command's work runs."""

from collections.abc import Iterator
from contextlib import contextmanager

from anatomark.cli import terminal
from anatomark.runners import Runner


@contextmanager
def open_cluster(address: str | None) -> Iterator[Runner | None]:
    """The Dask cluster at `address`, if one is given."""
    if address is None:
        yield None
        return
    from anatomark.cluster import Cluster

    with Cluster(address) as cluster:
        if not cluster.threads:
            terminal.note(f"The scheduler at {address} has no workers yet; the work will wait for them.")
        yield cluster
