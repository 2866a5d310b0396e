"""Faults in landmarks: in their names, against their scan, and against the other cases."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from anatomark.check import frames
from anatomark.check.constellations import (
    LEAST_CASES,
    MIRROR,
    Constellations,
    Gain,
    median,
    reversed_pairs,
    sided_pairs,
    swapped,
)
from anatomark.check.names import gaps
from anatomark.check.scans import Summary
from anatomark.check.surfaces import at_one_size_and_side
from anatomark.geometry import Landmarks
from anatomark.io.landmarks.files import which_case
from anatomark.io.landmarks.points import PointList, are_placeholders
from anatomark.io.problems import Problems, called, listed
from anatomark.io.voxels import RAS_SIGNS

_NEAR_EDGE = 1.0  # voxels
_STRAY = 10.0  # usual errors
_PLACE = "place them, or mark them as missing (skipped in Slicer)"


class _Annotated:
    """A case that has landmarks."""

    def __init__(self, summary: Summary, points: PointList, problems: Problems) -> None:
        assert summary.case.landmarks is not None and summary.case.landmarks_path is not None
        self.summary, self.points, self.problems = summary, points, problems
        self.landmarks: Landmarks = summary.case.landmarks
        self.path: Path = summary.case.landmarks_path

    def report(self, certain: bool, message: str, mend: str) -> None:
        self.problems.add(certain, self.path, which_case(self.path, self.summary.case.name) + message, mend)

    def unlike(self, reading: str, usual_look: np.ndarray) -> float:
        """How far the brightness at the landmarks is from the usual, summed; zero without a scan."""
        return float(np.nansum(np.abs(self.summary.looks.get(reading, np.nan) - usual_look)))

    def names(self, chosen: np.ndarray) -> str:
        return listed(self.landmarks.names[index] for index in np.flatnonzero(chosen))


def check_landmarks(summaries: Sequence[Summary], points: Mapping[str, PointList], problems: Problems) -> None:
    """`points` has each case's landmarks as its file gives them, in the data set's order."""
    cases = _annotated(summaries, points, problems)
    if not cases:
        return
    _check_names(cases)
    sound = [case for case in _without_placeholders(cases) if _is_placed(case) and _is_in_scan(case)]
    _check_copies(sound)
    if sound:
        _check_arrangement(sound)


def check_placeholders(summaries: Sequence[Summary], points: Mapping[str, PointList], problems: Problems) -> None:
    """The part of `check_landmarks` that holds without scans, and for any size and side."""
    if cases := _annotated(summaries, points, problems):
        _without_placeholders(cases)


def _annotated(summaries: Sequence[Summary], points: Mapping[str, PointList], problems: Problems) -> list[_Annotated]:
    return [_Annotated(own, points[own.case.name], problems) for own in summaries if own.case.name in points]


def _check_names(cases: list[_Annotated]) -> None:
    has = np.array([[bool(label) for label in case.points.labels] for case in cases])
    mend = "use the same names in every case"
    for gap in gaps(has, cases[0].landmarks.names):
        if gap.rare:
            message = f"it has {called('name', gap.rare)} where other cases have {listed(gap.lacking)}"
            cases[gap.case].report(gap.renamed, message, mend)
        else:
            message = f"it leaves out {listed(gap.lacking)}, so nothing is learnt about that from this case"
            cases[gap.case].report(False, message, "place what is in the scan, and mark the rest as missing")
    named = np.flatnonzero(has.any(axis=1))
    if len(named) and has[named].mean(axis=0).max() < 0.5:
        apart = np.unique(has, axis=0).sum(axis=0).max() == 1
        cases[named[0]].report(apart, "the names of the landmarks differ between the cases", mend)


def _without_placeholders(cases: list[_Annotated]) -> list[_Annotated]:
    usually_zero = np.mean([(case.landmarks.positions == 0).all(axis=1) for case in cases], axis=0) > 0.5
    return [case for case in cases if not (case.landmarks.present.any() and _has_placeholders(case, usually_zero))]


def _has_placeholders(case: _Annotated, usually_zero: np.ndarray) -> bool:
    if (held := are_placeholders(case.points.numbers)).any():
        where = ", ".join(f"{number:.8g}" for number in case.points.numbers[held][0])
        case.report(True, f"it marks {case.names(held)} as placed, but at the placeholder {where}", _PLACE)
        return True
    zero = (case.points.numbers == 0).all(axis=1)
    if zero.sum() > 1:
        case.report(True, f"the landmarks {case.names(zero)} are all at zero (0, 0, 0), like placeholders", _PLACE)
        return True
    if (zero & ~usually_zero).any():
        case.report(False, f"the landmark {case.names(zero)} is at zero (0, 0, 0), like a placeholder", _PLACE)
    return False


def _is_placed(case: _Annotated) -> bool:
    landmarks = case.landmarks
    if not landmarks.present.any():
        if not landmarks.missing.any():
            alone = case.summary.case.labels_path is None and not case.summary.case.mesh_paths
            case.report(alone, "no landmark is placed", _PLACE)
        return False
    single = landmarks.present & landmarks.fixed  # curves start and end on other points
    places = Counter(map(tuple, landmarks.positions[single].tolist()))
    place, count = max(places.items(), key=lambda pair: pair[1], default=((), 1))
    if count > 1:
        together = single & (landmarks.positions == place).all(axis=1)
        case.report(len(places) == 1 and count > 2, f"the landmarks {case.names(together)} are at one point", _PLACE)
    return len(places) > 1 or count == 1


def _is_in_scan(case: _Annotated) -> bool:
    grid, readings = case.summary.grid, case.summary.readings
    if grid is None:
        return True
    beyond = frames.voxels_outside(case.landmarks.positions, grid)
    outside, far = beyond > 1e-3, bool((beyond > _NEAR_EDGE).any())
    if not outside.any():
        return True
    message = (
        f"{outside.sum()} of its {case.landmarks.present.sum()} landmarks ({case.names(outside)}) "
        f"{'lies' if outside.sum() == 1 else 'lie'} outside the scan, "
        f"by up to {-np.nanmin(grid.depth(case.landmarks.positions)):.4g} mm"
    )
    strays = case.points.numbers[outside]
    if far and (strays == strays[0, 0]).all():
        mend = "mark what is not in the scan as missing"
        case.report(True, f"{message}, at {', '.join([f'{strays[0, 0]:g}'] * 3)}, like a placeholder", mend)
    elif far and readings:
        fitting = " or as ".join(frames.describe(reading, case.points) for reading in readings)
        case.report(
            True, f"{message}, but all would fit if read as {fitting}", frames.mend(next(iter(readings)), case.points)
        )
    else:
        case.report(far, message, "check that the file is this scan's, and mark landmarks beyond its edge as missing")
    return not far


def _check_copies(cases: list[_Annotated]) -> None:
    first: dict[bytes, _Annotated] = {}
    for case in cases:
        other = first.setdefault(case.landmarks.positions.tobytes(), case)
        if other is not case and case.landmarks.present.sum() > 1:
            message = f"its landmarks are exactly those of the case {other.summary.case.name!r}"
            case.report(False, message, "check that the file is not a copy")


def _check_arrangement(cases: list[_Annotated]) -> None:
    points = np.array([case.landmarks.positions for case in cases])
    if on_surfaces := cases[0].summary.cloud is not None:
        points = at_one_size_and_side(points, cases[0].summary)
    names = cases[0].landmarks.names
    cohort, sided = Constellations(points), sided_pairs(names)
    backwards = reversed_pairs(points, sided)
    unseen = np.full(len(names), np.nan)
    usual_look = median(np.array([case.summary.looks.get(frames.STATED, unseen) for case in cases]))
    enough = len(cases) >= LEAST_CASES
    mirrored = [cohort.gain(index, own * MIRROR) for index, own in enumerate(points)]
    few_mirrored = sum(gain.likely for gain in mirrored) <= max(1, len(cases) // 10)
    for index, case in enumerate(cases):
        if not on_surfaces:  # there the distance from the surface tells more
            if _in_other_frame(case, cohort, usual_look) or (
                enough and _in_other_unit(case, cohort, index, usual_look)
            ):
                continue
            _check_darkness(case)
        if enough and _runs_backwards(case, cohort, index):
            continue
        swap = likeliest_swap(cohort, index, sided, backwards.get(index, []))
        if swap and mirrored[index].likely:
            # Among nearly symmetric points some swaps come close to a mirroring, so the better fit decides.
            swap = (
                swap if cohort.gain(index, swapped(points[index], swap[0])).after < 2 * mirrored[index].after else None
            )
        if swap:
            case.report(swap[1], swap_message(names, swap[0]), "exchange their names")
        elif enough and (mirrored[index].likely or _faces_away(cohort, points[index], mirrored[index])):
            message = "its landmarks are a mirror image of the other cases', as after a left-right swap"
            mend = "exchange the left and right names, or check the scan's orientation and side"
            # Where few cases share these landmarks, the usual arrangement is pieced together and may itself be wrong.
            alike = np.isfinite(points[:, case.landmarks.present, 0]).mean(axis=1) >= 0.8
            case.report(mirrored[index].certain and few_mirrored and alike.sum() >= LEAST_CASES, message, mend)
        elif enough and (stray := cohort.own_errors[index] > _STRAY * cohort.spread).any():
            message = f"the other cases put {case.names(stray)} up to {np.nanmax(cohort.own_errors[index]):.3g} mm away"
            case.report(False, message, "check the position and the order of its landmarks")
    if not on_surfaces:
        _check_sides(cases, points, sided)


def _faces_away(cohort: Constellations, points: np.ndarray, mirrored: Gain) -> bool:
    """A mirror image of points near one plane fits almost as well, but after a half turn that no other case needs."""
    posed = cohort.in_usual_pose(points * MIRROR) and not cohort.in_usual_pose(points)
    return posed and mirrored.after < 1.25 * mirrored.before


def likeliest_swap(
    cohort: Constellations, case: int, sided: Sequence[tuple[int, int]], backwards: list[tuple[int, int]]
) -> tuple[list[tuple[int, int]], bool] | None:
    """The pairs that look swapped in a case, and whether that is certain. `backwards` pairs point the wrong way."""
    points, enough = cohort.points[case], len(cohort.points) >= LEAST_CASES
    if backwards:
        gain = cohort.gain(case, swapped(points, backwards))
        # A scan that lies the other way round reverses its pairs too, but its arrangement is then right as it is.
        if not gain.after > max(1.5 * gain.before, 1):
            return backwards, gain.likely or (enough and (gain.before > 1.5 * gain.after or np.isnan(gain.after)))
    found = [(pairs, gain) for pairs, gain in cohort.swaps(case, sided) if gain.likely] if enough else []
    if not found:
        return None
    pairs, gain = min(found, key=lambda trial: trial[1].after)
    return pairs, gain.certain


def swap_message(names: Sequence[str], pairs: Sequence[tuple[int, int]]) -> str:
    shown = ", ".join(f"{names[one]!r} with {names[other]!r}" for one, other in pairs[:5])
    more = f" and {len(pairs) - 5} more" if len(pairs) > 5 else ""
    return f"compared with the other cases it seems to swap {shown}{more}, as in a left-right swap"


def _in_other_frame(case: _Annotated, cohort: Constellations, usual_look: np.ndarray) -> bool:
    """RAS for LPS turns points half way round an axis through the origin, which may leave them inside the scan."""
    summary = case.summary
    turned = summary.readings.get(frames.OTHER_FRAME) if summary.grid else case.landmarks.positions * RAS_SIGNS
    if turned is None:
        return False
    unlike, unlike_turned = case.unlike(frames.STATED, usual_look), case.unlike(frames.OTHER_FRAME, usual_look)
    posed = cohort.in_usual_pose(turned) and not cohort.in_usual_pose(case.landmarks.positions)
    count = case.landmarks.present.sum()
    # The scan's own brightness tells a turned file from a subject who lay the other way round.
    if posed and unlike_turned <= 1.25 * unlike:
        certain, cause = bool(unlike_turned < 0.8 * unlike), "lie half a turn from the other cases'"
    elif count >= 3 and unlike > 0.5 * count and unlike_turned < unlike / 3:
        certain, cause = False, "lie on other tissue than the other cases'"
    else:
        return False
    other = frames.describe(frames.OTHER_FRAME, case.points)
    message = f"its landmarks {cause}, but would fit if read as {other} and not {case.points.frame}"
    case.report(certain, message, frames.mend(frames.OTHER_FRAME, case.points))
    return True


def _check_darkness(case: _Annotated) -> None:
    """Even a mistake that all cases share shows, if it moves the points off the anatomy and into the background."""
    dark = {reading: int((look < 0).sum()) for reading, look in case.summary.looks.items()}
    count, stated = case.landmarks.present.sum(), dark.get(frames.STATED, 0)
    better = [reading for reading in dark if not dark[reading] and not reading.startswith(frames.OTHER_UNIT)]
    if count >= 3 and stated > 0.4 * count and better:
        other = frames.describe(better[0], case.points)
        message = f"its landmarks lie mostly in the dark parts of the scan, but would fit if read as {other}"
        case.report(False, message, frames.mend(better[0], case.points))


def _runs_backwards(case: _Annotated, cohort: Constellations, index: int) -> bool:
    found = False
    for curve in case.landmarks.curves:
        along = list(curve.indices[curve.closed :])  # a closed curve keeps its first point
        if not curve.patch and np.nanmax([0, *(cohort.own_errors[index] / cohort.spread)[along]]) > 3:
            turned = cohort.points[index].copy()
            turned[along] = turned[along[::-1]]
            if (gain := cohort.gain(index, turned, along)).likely:
                message = f"its curve {curve.name!r} runs the other way than in the other cases"
                case.report(gain.certain, message, "draw it from the same end in every case")
                found = True
    return found


def _in_other_unit(case: _Annotated, cohort: Constellations, index: int, usual_look: np.ndarray) -> bool:
    gains = {reading: cohort.gain(index, other) for reading, other in case.summary.readings.items()}
    likely = [reading for reading, gain in gains.items() if gain.likely]
    if not likely:
        return False
    best = min(likely, key=lambda reading: gains[reading].after)
    message = f"its landmarks are not arranged as in the other cases, but would be if read as {best}"
    on_usual_tissue = case.unlike(best, usual_look) < case.unlike(frames.STATED, usual_look) / 2
    case.report(gains[best].before > 3 * gains[best].after or on_usual_tissue, message, frames.mend(best, case.points))
    return True


def _check_sides(cases: list[_Annotated], points: np.ndarray, sided: Sequence[tuple[int, int]]) -> None:
    """A mistake that every case shares shows only in names that say which side they are on."""
    across = np.array([points[:, left] - points[:, right] for left, right in sided]).reshape(-1, 3)
    across = across[np.isfinite(across[:, 0])]
    if len(across) >= 3 and (across[:, 0] < -0.8 * np.linalg.norm(across, axis=1)).all():
        message = "as in every other case, the landmarks named left lie on the scan's right"
        cases[0].report(False, message, "check whether the files hold RAS numbers under an LPS header, or the reverse")
