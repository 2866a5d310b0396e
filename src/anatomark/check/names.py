"""Landmarks or structures that go by another name in some cases."""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

_MOST_COMPARED = 10


@dataclass(frozen=True)
class Gap:
    """The usual names that a case is `lacking`, and the `rare` ones that it has and no case has beside them."""

    case: int
    lacking: list[str]
    rare: list[str]

    @property
    def renamed(self) -> bool:
        """Whether the rare names replace the lacking ones one for one, or misspell one. L4 does not misspell L5."""
        rare, lacking = ([re.sub(r"[\W_]", "", name).casefold() for name in own] for own in (self.rare, self.lacking))
        return len(rare) == len(lacking) or any(
            re.findall(r"\d+", word) == re.findall(r"\d+", close)
            for word in rare[:_MOST_COMPARED]
            for close in difflib.get_close_matches(word, lacking, 1, 0.85)
        )


def gaps(has: np.ndarray, names: Sequence[str]) -> Iterator[Gap]:
    """`has` (cases, names) says which names each case uses. A case that uses none is passed over."""
    share = has.sum(axis=0) / max(1, has.any(axis=1).sum())
    for case, own in enumerate(has):
        lacking, rare = ~own & (share >= 0.5), own & (share <= 0.5)
        if own.any() and lacking.any():
            if rare.any():
                rare[rare] = ~has[np.ix_(has[:, lacking].all(axis=1), rare)].any(axis=0)
            yield Gap(case, list(compress(names, lacking)), list(compress(names, rare)))
