"""Working memory for kernels."""

import numpy as np

from anatomark.runtime.simd import LANES, inlined


@inlined
def scratch(size: int) -> np.ndarray:
    """float32 zeros that start on a cache line. A vector stored across two lines is slow to read back."""
    spare = np.zeros(size + LANES, np.float32)
    first = -np.int64(spare.ctypes.data) // 4 % LANES
    return spare[first : first + size]
