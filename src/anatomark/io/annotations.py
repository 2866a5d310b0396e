"""A data set's structures and landmarks, gathered from all of its files."""

from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from anatomark.geometry import LabelMap
from anatomark.io import layouts
from anatomark.io.blame import reading
from anatomark.io.label_arrays import count_values
from anatomark.io.label_scheme import name_key, number_in
from anatomark.io.labels import label_names, read_labels
from anatomark.io.landmarks import files
from anatomark.io.landmarks.points import PointList
from anatomark.io.masks import split_masks
from anatomark.io.problems import Problems

Found = dict[str, tuple[Path, PointList]]  # each case's file and its points


def find_structures(paths: Collection[Path], problems: Problems) -> dict[int, str]:
    """{value: name} from the names that the label files hold, or else from the values in them."""
    own: dict[Path, dict[int, str]] = {}
    for path in paths:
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
    for path in plain:
        with problems.catching(path), reading(path):
            values |= count_values(read_labels(path).array).keys()
    return {value: layouts.unnamed(value) for value in sorted(values)}


def _joined(uses: Counter[tuple[int, str]]) -> dict[int, str]:
    """Each name with its commonest value, or with a free one where another name has that."""
    structures: dict[int, str] = {}
    for (value, name), _ in uses.most_common():
        if name_key(name) not in map(name_key, structures.values()):
            structures[max(structures) + 1 if value in structures else value] = name
    return dict(sorted(structures.items()))


def find_points(root: Path, scans: Collection[str], problems: Problems) -> Found:
    """The points in landmarks/, or without that folder those in one table or TPS file for the whole cohort."""
    folder = layouts.part(root, "landmarks", "landmarksTr")
    paths = files.landmark_files(folder) if folder and folder.is_dir() else []
    if not paths and (table := layouts.part(root, "landmarks.csv", "landmarks.tsv", "landmarks.tps")):
        paths = [table]
    return points_in(paths, scans, problems)


def points_in(paths: Collection[Path], scans: Collection[str], problems: Problems) -> Found:
    found: Found = {}
    for path in paths:
        with problems.catching(path):
            cohort = files.read_points(path)
            for case, points in cohort.items():
                own = files.landmark_case(path)
                name = own if case is None or (len(cohort) == 1 and own in scans and case not in scans) else case
                if found.setdefault(name, (path, points))[0] != path:
                    message = f"{found[name][0].name!r} has landmarks for the case {name!r} too"
                    problems.error(path, message, "remove one of them")
    return found


def painted_points(labels: Mapping[str, Path], names: Mapping[int, str], problems: Problems) -> Found:
    """nnLandmark's landmarks: each is the centre of the voxels that have its value in the case's label map."""
    found: Found = {}
    for case, path in labels.items():
        with problems.catching(path):
            centres = label_centres(read_labels(path))
            if strangers := centres.keys() - names.keys():
                message = f"its value {min(strangers)} is no landmark's"
                problems.error(path, message, "name it in name_to_label.json, or erase it")
            positions = [centres.get(value, np.full(3, np.nan)) for value in names]
            found[case] = path, PointList.of(list(names.values()), np.array(positions), frame="LPS", unit="mm")
    return found


def label_centres(labels: LabelMap) -> dict[int, np.ndarray]:
    """Each structure's centre of mass in LPS mm."""
    centres = {}
    for value, mask in split_masks(labels).items():
        inside = mask.within(mask.box)
        sums = (inside.sum(axis=others) for others in ((1, 2), (0, 2), (0, 1)))
        moments = [counts @ np.arange(part.start, part.stop) for counts, part in zip(sums, mask.box, strict=True)]
        centres[value] = labels.grid.to_world(np.array(moments) / mask.size)
    return centres
