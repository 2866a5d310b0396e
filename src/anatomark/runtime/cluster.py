"""Running tasks on a Dask cluster. Its workers need this version of anatomark, and the inputs under the same paths."""

import asyncio
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.runners import Runner, Submit
from anatomark.runtime.workers import single_threaded

try:
    import distributed
    from distributed.client import ClosedClientError
    from distributed.comm import CommClosedError
    from distributed.versions import get_versions
except ImportError as error:
    raise AnatomarkError("a cluster needs Dask", "run: pip install 'anatomark[cluster]'") from error

_RECOUNT_SECONDS = 5.0


class Cluster(Runner):
    """The workers of the scheduler at `address`, including those that join later. Use it in a `with` block."""

    death = distributed.KilledWorker

    def __init__(self, address: str) -> None:
        self._address = address
        try:
            self._refuse_other_versions()
            self._client = distributed.Client(address, set_as_default=False)
        except AnatomarkError:
            raise
        except (OSError, ValueError) as error:
            raise AnatomarkError(f"no Dask scheduler answers at {address}", "give it like tcp://HOST:8786") from error
        self._threads, self._counted, self._workers = 0, -_RECOUNT_SECONDS, set[str]()

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    @property
    def threads(self) -> int:
        """How many tasks the workers that have joined can run at once."""
        if not self._threads or time.monotonic() > self._counted + _RECOUNT_SECONDS:
            workers = self._client.nthreads()
            if workers.keys() - self._workers:
                self._refuse_other_versions()
            self._threads, self._counted, self._workers = sum(workers.values()), time.monotonic(), set(workers)
        return self._threads

    def _refuse_other_versions(self) -> None:
        """Asks without a client, since that cannot even connect to a scheduler of some other versions."""

        async def ask() -> dict[str, Any]:
            async with distributed.rpc(self._address, connection_args=_connection_args()) as scheduler:
                found = {"the scheduler": await scheduler.versions(packages=["anatomark"])}
                workers = await scheduler.broadcast(
                    msg={"op": "versions", "packages": ["anatomark"]}, on_error="ignore"
                )
            return found | {f"the worker {address}": versions for address, versions in workers.items()}

        ours = _versions(get_versions(["anatomark"]))
        with ThreadPoolExecutor(1) as thread:  # a notebook's own thread is running an event loop already
            found = thread.submit(lambda: asyncio.run(ask())).result()
        for who, versions in found.items():
            for package, version in _versions(versions).items():
                if version != ours[package]:
                    has = f"{package} {version}" if version else f"no {package}"
                    cause = f"{who} has {has}, but this machine has {package} {ours[package]}"
                    raise AnatomarkError(cause, "install the same versions everywhere")

    def _watch(self) -> None:
        if self._client.status == "running":
            with suppress(OSError):  # the tasks themselves report a scheduler that is gone
                _ = self.threads  # counting looks at the versions of workers that have joined since

    @contextmanager
    def _pool(self, function: Callable[[Any], Any], tasks: int) -> Iterator[Submit]:
        # Unlike scattered data, a plugin outlives the workers that hold it, and reaches those that join later.
        name = f"anatomark-{uuid.uuid4().hex}"
        executor = self._client.get_executor(pure=False)
        try:
            self._client.register_plugin(_Holder(function), name=name)
            yield lambda item: executor.submit(_run_task, name, _Parcel(item))
        except ImportError as error:
            raise AnatomarkError(f"the cluster lacks a package ({error})", "install anatomark there as here") from error
        except (CancelledError, CommClosedError, ClosedClientError) as error:
            raise AnatomarkError("the connection to the scheduler was lost", "run again to go on") from error
        finally:
            with suppress(OSError, ValueError, CancelledError, ClosedClientError):  # the first failure says more
                executor.shutdown(wait=False)
                if self._client.status == "running":
                    self._client.unregister_worker_plugin(name)

    def _has_room(self, tasks: int, memory: float) -> bool:
        return tasks <= 2 * self.threads + 8  # a few more wait in line, which an adaptive cluster takes as demand


def _connection_args() -> dict[str, Any]:
    return distributed.Security().get_connection_args("client")


def _versions(report: dict[str, Any]) -> dict[str, str | None]:
    """Those that must agree, for pickled tasks to mean the same on every machine."""
    packages = report["packages"]
    python = ".".join(packages["python"].split(".")[:2])
    return {name: packages.get(name) for name in ("distributed", "dask", "anatomark")} | {"Python": python}


class _Holder(distributed.WorkerPlugin):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function


class _Parcel:
    """Keeps Dask from looking for tasks and keys inside an item."""

    def __init__(self, item: Any) -> None:
        self.item = item


def _run_task(name: str, parcel: _Parcel) -> Any:
    holder: Any = distributed.get_worker().plugins[name]
    with single_threaded():
        return holder.function(parcel.item)
