"""How much input is taken. Each limit lies above real use and is checked before memory is spent."""

import math
from collections.abc import Iterable
from pathlib import Path

from anatomark.runtime.errors import AnatomarkError

MAX_VOXELS = 2**32  # twice 1024 x 1024 x 2000
MAX_STACK_VOXELS = 2**37  # of TIFF slices, which are shrunk as they are read: 5,000 cubed
MAX_SLICES = 50_000
MAX_ORIENTATIONS = 1_000
MAX_STRUCTURES = 5_000
MAX_LANDMARKS = 100_000
MAX_MESH_ELEMENTS = 20_000_000

MAX_HEADER_BYTES = 2**24
MAX_TEXT_BYTES = 2**28
MAX_MESH_BYTES = 2**30
MAX_MODEL_BYTES = 2**32


def check_voxels(shape: Iterable[int], limit: int = MAX_VOXELS) -> None:
    """Refuse a header's `shape` if it is empty or too large."""
    sizes = [int(size) for size in shape]
    claim = f"its header claims {' x '.join(map(str, sizes))} voxels"
    if min(sizes, default=0) < 1:
        raise AnatomarkError(claim, "export the file again")
    if math.prod(sizes) > limit:
        raise AnatomarkError(f"{claim}, above the limit of {limit:,}", "crop or downsample it")


def check_count(count: int, limit: int, things: str) -> None:
    """Refuse more than `limit` of `things`, a plural such as "landmarks"."""
    if count > limit:
        raise AnatomarkError(f"it has {count:,} {things}, above the limit of {limit:,}")


def check_file_size(path: Path, limit: int) -> None:
    """Refuse a file of more than `limit` bytes."""
    check_count(path.stat().st_size, limit, "bytes")
