"""Procrustes ANOVA: whether shape depends on one term once others are allowed for, by permuting residuals.

The residuals are those of the model without the term (Freedman and Lane 1983), as in geomorph's `procD.lm`.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import orth

from anatomark.morphometry.model import component_scores
from anatomark.runtime.errors import AnatomarkError

PERMUTATIONS, POINT_PERMUTATIONS = 9999, 999
_VARIES_WITHIN = 0.25  # of a term's variance; differences within a subject are measured far more precisely
_VALUES_AT_ONCE = 8_000_000
_TIE = 1e-5


@dataclass(frozen=True, eq=False)
class ShapeTest:
    """The test of one term. `ss` is its sum of squares in mm^2, `r2` that as a share of the total, and `z` how many
    standard deviations log F lies above the permutations' mean.

    `within` says that the term was tested within subjects, and not between them. `effects` (columns, points, 3) is the
    change in mm for a unit of each of the term's columns. `point_p` is corrected for the number of points, and it and
    `point_f` are NaN where a point was not tested.
    """

    cases: int
    subjects: int
    within: bool
    df: int
    residual_df: int
    ss: float
    r2: float
    f: float
    z: float
    p: float
    effects: np.ndarray
    point_f: np.ndarray
    point_p: np.ndarray


def permutation_test(
    aligned: np.ndarray, term: np.ndarray, others: np.ndarray, subjects: np.ndarray, tested: np.ndarray | None = None
) -> ShapeTest:
    """Test `term` (cases, columns) after `others` (cases, columns), on the `tested` points of `aligned` shapes.

    Cases with the same value of `subjects` are not independent. A term that changes within subjects is tested on each
    case's difference from its subject's mean, permuted within subjects. Any other is tested on the subjects' means.
    """
    owners = np.unique(subjects, return_inverse=True)[1]
    changing = _centred(term, owners)
    within = bool(np.sum(changing**2) > _VARIES_WITHIN * np.sum((term - term.mean(axis=0)) ** 2))
    if within:
        rows = np.bincount(owners)[owners] > 1
        aligned, term, others, blocks = aligned[rows], term[rows], others[rows], owners[rows]
        cases, counted = len(blocks), len(set(blocks))
    else:
        aligned, term, others = (_means(values, owners) for values in (aligned, term, others))
        blocks, cases, counted = np.zeros(len(aligned), int), len(owners), len(aligned)
    before = _basis(others, blocks, np.empty((len(blocks), 0)))
    added = _basis(term, blocks, before)
    residual_df = len(blocks) - len(set(blocks)) - before.shape[1] - added.shape[1]
    if not added.shape[1]:
        raise AnatomarkError("it does not vary, or only as the adjusted columns do; adjust for fewer")
    if residual_df < 1:
        raise AnatomarkError(f"{counted} subjects are too few for it; add cases, merge groups or adjust for fewer")

    centred = _centred(aligned.reshape(len(aligned), -1), blocks).reshape(aligned.shape)
    residuals = centred - np.tensordot(before, np.tensordot(before, centred, (0, 0)), 1)
    own = _centred(term, blocks)
    effects = np.tensordot(np.linalg.pinv(own - before @ (before.T @ own), 1e-8), residuals, 1)
    tested = np.ones(aligned.shape[1], bool) if tested is None else tested
    residuals, total = residuals[:, tested], np.sum(centred[:, tested] ** 2)
    if np.sum(residuals**2) <= 1e-14 * np.sum(aligned**2):
        raise AnatomarkError("the shapes do not vary; check that the cases are not copies of one")

    orders, scale = _orders(blocks), residual_df / added.shape[1]
    whole = np.concatenate(list(_ratios(component_scores(residuals)[:, :, None], before, added, orders)))[:, 0]
    each = _ratios(residuals.mT.astype(np.float32), before, added, orders[: POINT_PERMUTATIONS + 1])
    first = next(each)
    largest = np.concatenate([first.max(axis=1), *(chunk.max(axis=1) for chunk in each)])
    point_f, point_p = np.full((2, len(tested)), np.nan)
    point_f[tested], point_p[tested] = scale * first[0], _share_at_least(largest, first[0])
    logs, ss = np.log(whole + 1e-12), float(np.sum(np.tensordot(added, residuals, (0, 0)) ** 2))
    return ShapeTest(
        cases=cases,
        subjects=counted,
        within=within,
        df=added.shape[1],
        residual_df=residual_df,
        ss=ss,
        r2=float(ss / total),
        f=float(scale * whole[0]),
        z=float((logs[0] - logs.mean()) / (logs.std() or np.inf)),
        p=float(_share_at_least(whole, whole[0])),
        effects=effects,
        point_f=point_f,
        point_p=point_p,
    )


def _means(values: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """The mean of `values` (cases, ...) for each of `owners`, in their sorted order."""
    order, (_, counts) = np.argsort(owners, kind="stable"), np.unique(owners, return_counts=True)
    return (np.add.reduceat(values[order], counts.cumsum() - counts).T / counts).T


def _centred(values: np.ndarray, owners: np.ndarray) -> np.ndarray:
    return values - _means(values, owners)[np.unique(owners, return_inverse=True)[1]]


def _basis(columns: np.ndarray, blocks: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """Orthonormal columns for what `columns` add to the blocks' means and to the `earlier` basis."""
    spread = np.linalg.norm(columns - columns.mean(axis=0), axis=0) + 1e-6 * np.linalg.norm(columns, axis=0) + 1e-300
    rest = _centred(columns, blocks) / spread
    rest -= earlier @ (earlier.T @ rest)
    rest = rest[:, np.linalg.norm(rest, axis=0) > 1e-7]
    return orth(rest, 1e-7) if rest.size else rest


def _orders(blocks: np.ndarray) -> np.ndarray:
    """(permutations + 1, cases): the cases as they are, and then shuffled within their blocks."""
    places = np.argsort(blocks, kind="stable")
    orders = np.tile(np.arange(len(blocks)), (PERMUTATIONS + 1, 1))
    orders[1:, places] = np.argsort(blocks + np.random.default_rng(0).random((PERMUTATIONS, len(blocks))), axis=1)
    return orders


def _ratios(residuals: np.ndarray, before: np.ndarray, added: np.ndarray, orders: np.ndarray) -> Iterator[np.ndarray]:
    """For `residuals` (cases, values, tests), each test's explained over unexplained squares in each of `orders`.

    The few columns of the design are permuted in place of the many of the residuals, which comes to the same.
    """
    flat, totals = residuals.reshape(len(residuals), -1), np.sum(residuals**2, axis=(0, 1))
    design = np.hstack([added, before]).astype(flat.dtype)
    step = max(1, _VALUES_AT_ONCE // (design.shape[1] * max(flat.shape)))
    for start in range(0, len(orders), step):
        shuffled = design[orders[start : start + step]].mT
        projected = (shuffled.reshape(-1, len(flat)) @ flat).reshape(*shuffled.shape[:2], *residuals.shape[1:])
        squares = np.einsum("ocvt,ocvt->oct", projected, projected)
        yield squares[:, : added.shape[1]].sum(axis=1) / np.maximum(totals - squares.sum(axis=1), 1e-7 * totals + 1e-30)


def _share_at_least(drawn: np.ndarray, observed: np.ndarray) -> np.ndarray:
    return (len(drawn) - np.searchsorted(np.sort(drawn), observed * (1 - _TIE))) / len(drawn)
