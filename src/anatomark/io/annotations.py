"""A data set's structures and landmarks, gathered from all of its files."""

from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from anatomark.io import layouts
from anatomark.io.blame import reading
from anatomark.io.channels import ScanFiles
from anatomark.io.label_arrays import count_values
from anatomark.io.label_scheme import name_key, number_in
from anatomark.io.labels import label_names, needs_scan, read_labels
from anatomark.io.landmarks.gathering import Found, entries, gather, is_landmark_file
from anatomark.io.landmarks.points import PointList
from anatomark.io.masks import split_masks
from anatomark.io.problems import Problems


def find_structures(labels: Mapping[str, Path], scans: Mapping[str, ScanFiles], problems: Problems) -> dict[int, str]:
    """{value: name} from the names that the label files hold, or else from the values in them."""
    own: dict[Path, dict[int, str]] = {}
    for path in labels.values():
        with problems.catching(path):
            own[path] = label_names(path)
    plain = [path for path, names in own.items() if not names]
    if not plain:
        return _joined(Counter(pair for names in own.values() for pair in names.items()))
    values = {value for names in own.values() for value in names}
    for path, names in own.items():
        if not all(number_in(name) == value for value, name in names.items()):
            problems.error(
                path,
                f"it names its structures while {plain[0].name!r} numbers them, so they cannot be matched",
                'add a dataset.json like {"labels": {"liver": 1}}',
            )
    for case, path in labels.items():
        if path in plain:
            with problems.catching(path), reading(path):
                grid = scans[case].read_grid() if case in scans and needs_scan(path) else None
                values |= count_values(read_labels(path, grid).array).keys()
    return {value: layouts.unnamed(value) for value in sorted(values)}


def _joined(uses: Counter[tuple[int, str]]) -> dict[int, str]:
    """Each name with its commonest value, or with a free one where another name has that."""
    structures: dict[int, str] = {}
    for (value, name), _ in uses.most_common():
        if name_key(name) not in map(name_key, structures.values()):
            structures[max(structures) + 1 if value in structures else value] = name
    return dict(sorted(structures.items()))


def find_points(root: Path, scans: Collection[str], problems: Problems) -> Found:
    """The points in landmarks/, or if that has none, those in one file for the whole cohort, such as landmarks.csv."""
    folder = layouts.part(root, "landmarks", "landmarksTr")
    paths = entries(folder) if folder and folder.is_dir() else []
    tables = [path for path in entries(root) if path.is_file() and path.name.casefold().startswith("landmarks.")]
    tables.sort(key=lambda path: (not is_landmark_file(path), path.suffix.lower() not in (".csv", ".tsv"), path))
    if not any(is_landmark_file(path) or path.is_dir() for path in paths) and tables:
        paths.append(tables.pop(0))
    for table in tables:
        if table.suffix.lower() != ".csv":  # a prediction has that too, so `check` compares it with the folder
            problems.warn(table, "it is not read, as the landmarks come from another place", "keep them in one")
    return gather(paths, scans, problems)


def painted_points(labels: Mapping[str, Path], names: Mapping[int, str], problems: Problems) -> Found:
    """nnLandmark's landmarks: each is the centre of the voxels that have its value in the case's label map."""
    found: Found = {}
    for case, path in labels.items():
        with problems.catching(path):
            centres = {value: mask.centre() for value, mask in split_masks(read_labels(path)).items()}
            if strangers := centres.keys() - names.keys():
                message = f"its value {min(strangers)} is no landmark's"
                problems.error(path, message, "name it in name_to_label.json, or erase it")
            points = {name: centres.get(value, np.full(3, np.nan)) for value, name in names.items()}
            found[case] = path, PointList.in_lps(points)
    return found
