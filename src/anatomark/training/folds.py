"""Dealing cases into folds."""

from collections.abc import Sequence

import numpy as np


def folds(groups: Sequence[str], count: int, seed: int = 0) -> list[list[int]]:
    """The case indices of at most `count` folds of about equal size, with each group whole in one fold."""
    members: dict[str, list[int]] = {}
    for index in np.random.default_rng(seed).permutation(len(groups)).tolist():
        members.setdefault(groups[index], []).append(index)
    parts: list[list[int]] = [[] for _ in range(min(count, len(members)))]
    for cases in sorted(members.values(), key=len, reverse=True):
        min(parts, key=len).extend(cases)
    return [sorted(part) for part in parts]
