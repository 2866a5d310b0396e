"""Opening a folder of annotated scans."""

import difflib
import unicodedata
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote

from anatomark.geometry import Grid, Landmarks
from anatomark.io import annotations, images, layouts
from anatomark.io.atomic import safe_names
from anatomark.io.blame import reading
from anatomark.io.cases import Case, Dataset
from anatomark.io.description import Description, label_values, modality_of, read_description
from anatomark.io.folders import dicom_files, is_dicom, visible
from anatomark.io.landmarks import files
from anatomark.io.landmarks.gathering import Found, entries, gather, is_landmark_file
from anatomark.io.landmarks.matching import Matching, match_points
from anatomark.io.landmarks.points import PointList, parse_frame, parse_unit
from anatomark.io.listed_cases import find_listing
from anatomark.io.meshes import MESH_SUFFIXES
from anatomark.io.problems import Problem, Problems, called, raise_first_error
from anatomark.io.scan_grids import stored_grid
from anatomark.io.tables import column_key, parse_json, parse_table, read_text
from anatomark.runtime.errors import AnatomarkError

__all__ = ["Case", "Dataset", "open_dataset"]

Item = TypeVar("Item")

_NO_LANDMARKS = ("cases.csv", "dataset.json", "review.csv", "measures.csv")
_MOST_SUGGESTIONS = 20  # each compares a name with all others


@dataclass(frozen=True, eq=False)
class Survey:
    """As much of a data set as can be opened, and what kept the rest out.

    `points` has each case's landmarks as its file gives them but in the data set's order, with no label where the file
    leaves one out. `predicted` says that the folder was written by `predict`.
    """

    root: Path
    dataset: Dataset
    problems: Problems
    points: dict[str, PointList]
    description: Description
    predicted: bool


def open_dataset(
    path: str | Path,
    *,
    channel: int | str | None = None,
    frame: str | None = None,
    unit: str | None = None,
    series: str | None = None,
    spacing: images.Spacing = None,
    images_required: bool = True,
) -> Dataset:
    """A folder in anatomark's layout, or a Decathlon, nnU-Net, nnLandmark, BIDS or PACS one. No voxels are read.

    `channel` takes one of several, by number or name. `frame` and `unit` are for landmark files that do not state
    their own. Without `images_required`, the cases are those that have annotations, with or without a scan; and
    `path` may then be a plain folder of meshes or landmark files, or one file of a whole cohort's landmarks.
    `series` and `spacing` are those of `read_volume`, for the cases that have none under that title in cases.csv.
    """
    found = survey(Path(path), channel, frame, unit, images_required, series, spacing)
    raise_first_error(found.problems)
    return found.dataset


def survey(
    root: Path,
    channel: int | str | None,
    frame: str | None,
    unit: str | None,
    images_required: bool,
    series: str | None = None,
    spacing: images.Spacing = None,
) -> Survey:
    """Opens a data set without stopping at its faults."""
    frame, unit = frame and parse_frame(frame), unit and parse_unit(unit)
    lone = [root.absolute()] if not images_required and root.is_file() and files.landmark_suffix(root) else []
    root = root.parent if lone else root
    if not root.is_dir():
        raise AnatomarkError(
            "it is not a folder", "give the folder that holds images/ and labels/ or landmarks/", file=root
        )
    root, problems = root.absolute(), Problems()
    description = Description()
    if path := layouts.part(root, "dataset.json"):
        with problems.catching(path):
            description = read_description(path)
    predicted = bool(layouts.part(root, "structures.csv", "report.html"))
    listing = None
    with problems.catching(root):
        listing = None if predicted or lone else find_listing(root, description, channel, series, problems)
    image_folder = None if listing else _image_folder(root, predicted)
    labels = listing.labels if listing else _labels(root, problems)
    # A prediction's meshes go stale once its labels are corrected, so only the labels are training data.
    mesh_folder = None if predicted and images_required and labels else layouts.part(root, "meshes")
    meshes = dict(_entries(mesh_folder, lambda path: path.is_dir() and _mesh_files(path)))
    scan_paths = images.find_scans(image_folder) if image_folder else []
    scan_names = set(listing.scans if listing else map(images.case_name, scan_paths))
    known = len(problems)
    if layouts.part(root, "name_to_label.json", files.VOXEL_COHORT):
        points, labels = _nnlandmark_points(root, labels, description, problems), {}
    else:
        points = annotations.find_points(root, scan_names, problems)
    if lone:
        del problems[known:]
        labels, meshes, points = {}, {}, gather(lone, (), problems)
    elif not (images_required or labels or meshes):
        bare = not points and not problems[known:]
        meshes = _loose_meshes([mesh_folder, root, image_folder] if bare else [mesh_folder], problems)
        if bare:
            points = gather(_loose_landmarks(root, meshes), (), problems)
    unreadable = [problem for problem in problems[known:] if problem.severity == "error"]

    scans, channels = (listing.scans, listing.channels) if listing else ({}, {0: ""})
    if image_folder:
        with problems.catching(image_folder):
            annotated = {*labels, *points, *meshes}
            used = [*scan_paths, image_folder / "landmarks", image_folder / "meshes"]
            layouts.warn_of_others(image_folder, used, problems)
            scans, channels = layouts.scans_of(image_folder, scan_paths, description, channel, annotated, problems)
    if images_required and not scan_names:
        problems.error(root, "it has no scans in a folder images/ or imagesTr/", "put each case's scan there")
    labels, points, meshes = _as_scans(labels, scans), _as_scans(points, scans), _as_scans(meshes, scans)
    if scans:  # nnLandmark lists its test cases too
        points = {case: found for case, found in points.items() if case in scans or found[0].name != files.VOXEL_COHORT}
    groups, covariates = dict[str, str](), layouts.Covariates()
    if path := layouts.part(root, "cases.csv"):
        with problems.catching(path):
            everyone = sorted(scans if images_required and scans else {*labels, *points, *meshes} or scans)
            groups, covariates = layouts.read_case_table(path, everyone, problems)
    scans = {case: scan.choosing(series, spacing, covariates.get(case, {})) for case, scan in scans.items()}
    groups = (listing.groups if listing else {}) | groups
    if any(map(is_dicom, labels.values())) or (not labels and any(scan.path.is_dir() for scan in scans.values())):
        from anatomark.io import pacs

        groups = pacs.pair(scans, labels, problems) | groups
        points = pacs.take_points(labels, () if points else description.landmarks, problems) or points
    sources = [labels, {case: path for case, (path, _) in points.items()}, meshes]
    names = sorted(scans if images_required and scans else {case for source in sources for case in source})
    if not any(sources) and not unreadable:
        problems.error(root, "it has no annotations", "put them in a folder labels/ or landmarks/ beside images/")
    elif images_required and scans and any(sources):
        unannotated = _pair({case: scan.path for case, scan in scans.items()}, sources, unreadable, problems)
        names = [name for name in names if name not in unannotated]

    structures = (description.structures or _predicted_structures(root, problems)) if labels or meshes else {}
    structures = structures or annotations.find_structures(labels, scans, problems)
    mesh_paths = {case: _meshes_by_structure(folder, structures, problems) for case, folder in meshes.items()}
    if not structures:
        structures = dict(enumerate(sorted({name for paths in mesh_paths.values() for name in paths}), 1))
    points = {case: points[case] for case in names if case in points}

    def grid_of(case: str) -> Grid | None:
        if case in scans:
            return stored_grid(scans[case].read_grid())
        return stored_grid(images.read_grid(labels[case])) if case in labels else None

    matching, landmarks, ordered = _landmarks(points, grid_of, frame, unit, problems)
    cases = tuple(
        Case(
            name,
            groups.get(name, name),
            scans.get(name),
            landmarks.get(name),
            labels.get(name),
            points[name][0] if name in points else None,
            mesh_paths.get(name, {}),
            structures,
            covariates.get(name, {}),
            description.scheme,
            _layers(root, labels.get(name)),
        )
        for name in names
    )
    channel_names = tuple(channels.values()) if len(channels) > 1 else ()
    modalities = tuple(map(modality_of, channels.values()))
    dataset = Dataset(cases, structures, matching.names, channel_names, modalities, matching.curves)
    return Survey(root, dataset, problems, ordered, description, predicted)


def _image_folder(root: Path, predicted: bool) -> Path | None:
    """A PACS export has its patients' folders at the top."""
    if folder := layouts.part(root, "images", "imagesTr"):
        return folder
    is_export = not (predicted or layouts.part(root, "labels", "labelsTr")) and any(dicom_files(root, nested=True))
    return root if is_export else None


def _labels(root: Path, problems: Problems) -> dict[str, Path]:
    folder = layouts.part(root, "labels", "labelsTr")
    found = _entries(folder, _label_files)
    if folder:
        layouts.warn_of_others(folder, [file for _, path in found for file in _label_files(path)], problems)
    return layouts.by_case(found, problems)


def _entries(folder: Path | None, wanted: Callable[[Path], object]) -> list[tuple[str, Path]]:
    paths = visible(folder) if folder and folder.is_dir() else []
    return [(images.case_name(path), path) for path in paths if wanted(path)]


def _layers(root: Path, labels: Path | None) -> Path | None:
    export = labels and root / "exports/seg.nrrd" / f"{images.case_name(labels)}.seg.nrrd"
    return export if export and export.is_file() else None


def _label_files(path: Path) -> list[Path]:
    return list(filter(images.is_volume, visible(path) if path.is_dir() else [path]))


def _mesh_files(folder: Path) -> list[Path]:
    return [path for path in visible(folder) if path.suffix.lower() in MESH_SUFFIXES]


def _loose_meshes(folders: list[Path | None], problems: Problems) -> dict[str, Path]:
    """One mesh a case, from the first of `folders` that has any."""
    paths = next((found for folder in folders if folder and folder.is_dir() and (found := _mesh_files(folder))), [])
    return layouts.by_case(((path.stem, path) for path in paths), problems)


def _loose_landmarks(root: Path, meshes: Collection[str]) -> list[Path]:
    """The landmark files that lie in `root` itself. Beside `meshes`, only those that are named after one."""
    paths = [path for path in filter(is_landmark_file, entries(root)) if path.name.casefold() not in _NO_LANDMARKS]
    return [path for path in paths if not meshes or files.landmark_case(path) in meshes]


def _meshes_by_structure(folder: Path, structures: Mapping[int, str], problems: Problems) -> dict[str, Path]:
    if folder.is_file():
        return {next(iter(structures.values())) if len(structures) == 1 else "surface": folder}
    names = {file_name: name for name, file_name in safe_names(structures.values()).items()}
    return layouts.by_case(((names.get(path.stem, unquote(path.stem)), path) for path in _mesh_files(folder)), problems)


def _as_scans(found: dict[str, Item], scans: Collection[str]) -> dict[str, Item]:
    """Annotations under their scans' names, where they are named as `predict` writes those or spell accents apart."""
    aliases = {unicodedata.normalize("NFC", name): name for name in scans}
    aliases |= {file_name: name for name, file_name in safe_names(scans).items()}
    renamed = {name: aliases.get(unicodedata.normalize("NFC", name), name) for name in found if name not in scans}
    return {name if renamed.get(name, name) in found else renamed[name]: item for name, item in found.items()}


def _pair(
    scans: Mapping[str, Path], sources: list[dict[str, Path]], unread: list[Problem], problems: Problems
) -> set[str]:
    """Reports what does not pair up, and returns the cases that have no annotations at all."""
    unreadable = {name(problem.file) for problem in unread for name in (files.landmark_case, images.case_name)}
    for kind, source in zip(("labels", "landmarks", "meshes"), sources, strict=True):
        lacking = [case for case in scans if case not in source]
        for count, case in enumerate(case for case in source if case not in scans):
            close = difflib.get_close_matches(case, lacking, 1) if count < _MOST_SUGGESTIONS else []
            mend = f"rename it if it is for {close[0]!r}" if close else "add the scan, or remove these annotations"
            problems.error(source[case], f"there is no scan for the case {case!r}", mend)
        for case in lacking if source else ():
            if case not in unreadable and any(case in other for other in sources):
                problems.warn(scans[case], f"it has no {kind}, as other cases do", f"add its {kind} to learn from them")
    bare = {case for case in scans if case not in unreadable and not any(case in source for source in sources)}
    if bare:
        message = f"there are no annotations for {called('case', sorted(bare))}, so training leaves them for predict"
        problems.warn(scans[min(bare)].parent, message, "to learn from one, annotate it under the same name")
    return bare


def _predicted_structures(root: Path, problems: Problems) -> dict[int, str]:
    if path := layouts.part(root, "structures.csv"):
        with problems.catching(path), reading(path):
            table = parse_table(read_text(path), lambda cells: {"structure", "label"} <= set(map(column_key, cells)))
            if table is not None:
                name, value = table.column("structure") or 0, table.column("label") or 0
                return label_values({row[name]: row[value] for _, row in table.rows})
    return {}


def _nnlandmark_points(root: Path, labels: Mapping[str, Path], description: Description, problems: Problems) -> Found:
    names = description.structures
    if path := layouts.part(root, "name_to_label.json"):
        with problems.catching(path), reading(path):
            names = label_values(parse_json(read_text(path)))
    if not labels and (path := layouts.part(root, files.VOXEL_COHORT)):
        with problems.catching(path):
            return {case: (path, points) for case, points in files.read_points(path).items() if case}
    return annotations.painted_points(labels, names, problems)


def _landmarks(
    found: Found,
    grid_of: Callable[[str], Grid | None],
    frame: str | None,
    unit: str | None,
    problems: Problems,
) -> tuple[Matching, dict[str, Landmarks], dict[str, PointList]]:
    matching = match_points({case: points for case, (_, points) in found.items()})
    landmarks, ordered = {}, {}
    stated = [(path, own) for path, points in found.values() if (own := points.contradicted(frame, unit))]
    if stated and len(stated) == len(found):
        message = f"it states {stated[0][1]}, and no file takes the other frame or unit that was given"
        problems.warn(stated[0][0], message, "leave out --frame and --unit, or correct the files' headers")
    for case, (path, points) in found.items():
        where = files.which_case(path, case)
        if case in matching.refused:
            problems.error(path, where + matching.refused[case][0], matching.refused[case][1])
            continue
        if case in matching.doubtful:
            message = f"{where}its landmarks are matched by order, but their numbers skip or run backwards"
            problems.warn(path, message, "check their order, or name them")
        with problems.catching(path):
            grid = grid_of(case) if points.needs_image(frame) else None
            landmarks[case] = matching.apply(case, points.to_landmarks(grid, frame, unit))
            ordered[case] = matching.arrange(case, points.stating(frame, unit))
    return matching, landmarks, ordered
