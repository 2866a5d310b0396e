"""How far two masks agree."""

import numpy as np


def dice(a: np.ndarray, b: np.ndarray) -> float:
    """Twice what two arrays of one shape share, over their sum; 0 if both are empty. Each is a mask, or chances.

    >>> dice(np.array([True, True, False]), np.array([False, True, True]))
    0.5
    """
    total = _amount(a) + _amount(b)
    return 2 * _amount(a * b) / total if total else 0.0


def _amount(values: np.ndarray) -> float:
    return float(np.count_nonzero(values) if values.dtype == bool else values.sum())
