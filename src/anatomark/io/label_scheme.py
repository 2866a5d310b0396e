"""Which of a data set's structures a name or a value in a label file stands for."""

import colorsys
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from anatomark.runtime.errors import AnatomarkError


@dataclass(frozen=True)
class LabelScheme:
    """What dataset.json says of the labels beyond their names.

    `regions` gives, for a structure's value, the values of a plain label map that make it up. `ignored` is the value of
    voxels that nobody annotated. `aliases` gives a structure's other names, in which * stands for anything.
    """

    regions: Mapping[int, tuple[int, ...]] = field(default_factory=dict)
    ignored: int | None = None
    aliases: Mapping[int, tuple[str, ...]] = field(default_factory=dict)

    def values_of(self, segments: Sequence[str], names: Mapping[int, str]) -> list[int | None]:
        """The value among `names` of each of a file's `segments`, or None where it is no structure.

        A structure that the file has under its own name takes no other segment, so a spare copy adds nothing to it.
        """
        exact, loose = {name: v for v, name in names.items()}, {name_key(name): v for v, name in names.items()}
        named = [exact.get(segment, loose.get(name_key(segment))) for segment in segments]
        free = [value for value in names if value not in named]
        return [value or self._by_other_name(segment, free) for segment, value in zip(segments, named, strict=True)]

    def _by_other_name(self, segment: str, free: Sequence[int]) -> int | None:
        for value in free:
            patterns = (name_key(alias).replace("[", "[[]") for alias in self.aliases.get(value, ()))
            if any(fnmatchcase(name_key(segment), pattern) for pattern in patterns):
                return value
        return number if (number := number_in(segment)) in free else None


def numbered_name(value: int) -> str:
    """What 3D Slicer calls a segment that nobody named."""
    return f"Segment_{value}"


def number_in(name: str) -> int | None:
    """The value that a `numbered_name` stands for, wherever the segment lies in its file.

    >>> number_in("Segment_12"), number_in("liver")
    (12, None)
    """
    found = re.fullmatch(r"Segment_(\d{1,9})", name)
    return int(found[1]) if found else None


def colour(value: int) -> tuple[float, float, float]:
    """Red, green and blue from 0 to 1, far apart for neighbouring values."""
    return colorsys.hsv_to_rgb(value * 0.618 % 1, 0.6, 0.9)


def name_key(name: str) -> str:
    """Equal for names that differ only in letter case, in how accents are stored, or in spaces and underscores."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFC", name)).strip().casefold()


def chosen(names: Mapping[int, str], structures: Collection[str | int]) -> set[int]:
    """The values that `structures` stands for, by name or by value."""
    keys = {name_key(structure) for structure in structures if isinstance(structure, str)}
    named = {value for value, name in names.items() if name_key(name) in keys}
    if unknown := keys - {name_key(names[value]) for value in named}:
        raise AnatomarkError(f"no structure is called {min(unknown)!r}", f"the names are {list(names.values())}")
    return named | {int(structure) for structure in structures if not isinstance(structure, str)}
