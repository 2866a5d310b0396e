"""From one landmark format to another."""

import warnings
from collections.abc import Callable
from pathlib import Path

from anatomark.geometry import Grid, Landmarks
from anatomark.io import images
from anatomark.io.atomic import safe_names
from anatomark.io.blame import reading
from anatomark.io.landmarks import files
from anatomark.io.landmarks.gathering import Found, entries, gather, is_landmark_file
from anatomark.io.landmarks.matching import match_points
from anatomark.io.problems import Problems
from anatomark.io.scan_grids import stored_grid
from anatomark.runtime.errors import AnatomarkError


def convert(
    source: str | Path,
    target: str | Path,
    *,
    image: str | Path | Grid | None = None,
    frame: str | None = None,
    unit: str | None = None,
    overwrite: bool = False,
    suffix: str = ".mrk.json",
    warn: Callable[[str], None] = warnings.warn,
) -> list[Path]:
    """Rewrites a landmark file, or a folder of them, in LPS mm, and returns the files written.

    `target` is one file, which for several cases must be .csv, .tps or .nts, or a folder that gets a `suffix` file for
    each case. Voxel indices need `image`: the scan, or a folder of scans named as the cases. `frame` and `unit`
    describe a source that does not state its own. `warn` is told of what is not read. Nothing is written unless every
    case can be.
    """
    source, target = Path(source), Path(target)
    found = _read_all(source, warn)
    scans = _scans(image, found, frame)
    cohort = {}
    for case, (path, points) in found.items():
        scan = scans.get(case)
        grid = stored_grid(images.read_grid(scan)) if isinstance(scan, Path) else scan
        with reading(path):
            # Whoever gives such an option expects it to change the input or the output, and it would change neither.
            if stated := points.contradicted(frame, unit):
                raise AnatomarkError(
                    f"it states {stated}, which --frame and --unit do not overrule, and the output is always LPS mm",
                    "leave the option out, or correct the file's header",
                )
            cohort[case] = points.to_landmarks(grid, frame, unit)
    into_folder = target.is_dir() or not target.suffix
    names = safe_names(cohort).values()
    targets = [target / f"{name}.{suffix.lstrip('.')}" for name in names] if into_folder else [target]
    holds_cases = files.COHORT_SUFFIXES if source.is_dir() else (".tps", ".nts")
    as_cohort = not into_folder and (len(cohort) > 1 or files.landmark_suffix(target) in holds_cases)
    for path in targets:
        files.writable_suffix(path, files.COHORT_SUFFIXES if as_cohort else files.WRITE_SUFFIXES)
        if path.exists() and not overwrite:
            raise AnatomarkError("it exists already", "choose another name, or give --overwrite", file=path)
    if as_cohort:
        files.write_cohort(_matched(found, cohort), target)
    else:
        for path, landmarks in zip(targets, cohort.values(), strict=True):
            files.write_landmarks(landmarks, path)
    return targets


def _read_all(source: Path, warn: Callable[[str], None]) -> Found:
    if (source / "landmarks").is_dir():  # a data set, or a folder of predictions
        source = source / "landmarks"
    problems = Problems()
    if not source.is_dir() and not is_landmark_file(source):
        files.read_points(source)  # says why not
    found = gather(entries(source) if source.is_dir() else [source], (), problems)
    for problem in problems:
        if problem.severity == "error":
            raise problem.as_error()
    for problem in problems:
        warn(str(problem))
    if not found:
        raise AnatomarkError("it holds no landmarks", "give a landmark file or a folder of them", file=source)
    return found


def _scans(image: str | Path | Grid | None, found: Found, frame: str | None) -> dict[str, Path | Grid]:
    cases = [case for case, (_, points) in found.items() if points.needs_image(frame)]
    if image is None or not cases:
        return {}
    scan = image if isinstance(image, Grid) else Path(image)
    if len(found) == 1 and (isinstance(scan, Grid) or not scan.is_dir() or images.is_volume(scan)):
        return {cases[0]: scan}
    scans = {} if isinstance(scan, Grid) else {images.case_name(path): path for path in images.find_scans(scan)}
    if lacking := [case for case in cases if case not in scans]:
        raise AnatomarkError(
            f"there is no scan called {lacking[0]!r} for its voxel indices",
            "give --image a folder of scans named as the cases",
            file=found[lacking[0]][0],
        )
    return {case: scans[case] for case in cases}


def _matched(found: Found, cohort: dict[str, Landmarks]) -> dict[str, Landmarks]:
    if len(cohort) == 1:
        return cohort
    matching = match_points({case: points for case, (_, points) in found.items()})
    for case, (cause, mend) in matching.refused.items():
        raise AnatomarkError(files.which_case(found[case][0], case) + cause, mend, file=found[case][0])
    return {case: matching.apply(case, landmarks) for case, landmarks in cohort.items()}
