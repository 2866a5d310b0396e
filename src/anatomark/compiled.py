"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any

import numba

# Not "nnan" or "ninf": kernels may compare against infinity.
_FAST_MATH = {"nsz", "arcp", "contract", "afn", "reassoc"}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, cache on disk and release the GIL, so that plain threads run kernels in parallel."""
    return numba.njit(cache=True, nogil=True, fastmath=_FAST_MATH, error_model="numpy")(function)
