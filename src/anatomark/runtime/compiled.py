"""How every kernel is compiled."""

import logging
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import config, event

# Not "nnan" or "ninf": kernels may compare against infinity.
_FAST_MATH = {"nsz", "arcp", "contract", "afn", "reassoc"}
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": _FAST_MATH, "error_model": "numpy"}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, cache on disk and release the GIL, so that plain threads run kernels in parallel.

    Numba caches beside the source or else in the user's home. If neither can be written, a private temporary folder
    serves, and without that every process compiles for itself.
    """
    compiled = _cached(function) or _cached_privately(function) or numba.njit(**_OPTIONS)(function)
    _announcer.kernels.add(compiled)
    return compiled


def _cached(function: Callable[..., Any]) -> Any:
    with suppress(RuntimeError):  # there is nowhere to cache
        return numba.njit(cache=True, **_OPTIONS)(function)


def _cached_privately(function: Callable[..., Any]) -> Any:
    with suppress(OSError, AttributeError):  # Windows has no `getuid`
        folder = Path(tempfile.gettempdir(), f"anatomark-kernels-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
        if status.st_uid != os.getuid() or status.st_mode & 0o077:  # the cache is code, so nobody else may write it
            return None
        usual, config.CACHE_DIR = config.CACHE_DIR, str(folder)  # type: ignore[attr-defined]
        try:
            return _cached(function)
        finally:
            config.CACHE_DIR = usual  # type: ignore[attr-defined]


class _Announcer(event.Listener):
    """Explains the wait when the first kernel is not found in the cache."""

    def __init__(self) -> None:
        self.kernels: set[Any] = set()
        self._announced = False

    def on_start(self, started: Any) -> None:
        if not self._announced and started.data["dispatcher"] in self.kernels:
            self._announced = True
            logging.getLogger("anatomark").warning("Compiling for this machine; later runs will start sooner.")

    def on_end(self, ended: Any) -> None:
        pass


_announcer = _Announcer()
event.register("numba:compile", _announcer)
