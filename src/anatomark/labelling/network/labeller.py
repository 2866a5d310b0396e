"""Finding the anatomy with the network's coarse levels, labelling it, and drawing the meshes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import ndimage

from anatomark.geometry import Grid, LabelMap, Mesh, Scan, Volume
from anatomark.geometry.raster import bounding_box, rasterise
from anatomark.labelling.fitted.labeller import FitLabeller
from anatomark.labelling.labeller import Segment, Start
from anatomark.labelling.network.masks import clear_beyond, find_fields, paint_fields, rough_masks
from anatomark.labelling.network.net import Chances, VoxelNet
from anatomark.runtime.registry import stored
from anatomark.shapes.drawing import draw_template, plain_surface
from anatomark.shapes.form import Form
from anatomark.shapes.isosurface import Isosurface


@stored("labelled-structure")
@dataclass(frozen=True, eq=False)
class LabelledStructure:
    """`template` is its mean shape, or None without a fixed form.

    `place` is its usual middle from the anatomy's centre, in the anatomy's axes. `volume` and `least_volume` are the
    median and the smallest in training, in mm^3, and `most_volume` is the most that is plausible.
    """

    label: int
    form: Form
    template: Mesh | None
    place: np.ndarray
    volume: float
    least_volume: float
    most_volume: float | None = None

    def best_dice(self, volume: float) -> float:
        """That a mask of this volume can have with any plausible one."""
        return min(1.0, 2 / (1 + volume / (self.most_volume or np.inf)))

    def placed(self, rotation: np.ndarray, centre: np.ndarray) -> Mesh | None:
        """The template at its usual place, in an anatomy with these axes and this centre."""
        return self.template and self.template.moved((self.template.vertices + self.place) @ rotation.T + centre)


@stored("network-labeller-settings")
@dataclass(frozen=True)
class LabellerSettings:
    """Volumes are shares of a structure's own in training."""

    say_of_the_start: float = 0.3  # on the centre, in whole structures: a cut one's middle is not where it seems
    lost_below: float = 0.3  # of the usual volumes; with less, the whole scan is searched
    most_searched: float = 6e7  # finest voxels, which bounds that search's time and memory
    voxels_of_all_looks: float = 5e6  # a small anatomy can afford several, whose errors partly cancel
    most_looks: int = 4
    touching: float = 0.05  # of the masks' cross-section; where more lies on a side of the box, that is moved out
    widening: float = 0.25  # of the box's length
    widenings: int = 2
    least_volume: float = 0.15  # of the smallest; less is a speck in the place of an absent structure
    least_cut_volume: float = 0.01  # the scan's edge may leave any part of one
    say_of_the_fit: float = 0.3  # enough to decide where the network is unsure, and never to overrule it
    say_within: float = (
        0.47  # its say away from its own surface: the network knows edges better, and the fit knows leaks
    )
    rough_start: bool = True  # of the fit, whose first steps keep to the shape model anyway
    sure_from: float | None = 0.95  # the chance at which a coarser level's class stands, away from any edge


@stored("network-labeller")
@dataclass(frozen=True, eq=False)
class NetworkLabeller:
    """A `Labeller` whose masks are the network's. `members` [class, structure] says what its classes are made of.

    The anatomy's centre is expected at `offset` from the mean of the start's points from `first_anchor` on. A `fit`
    starts from the meshes on the network's masks, and has a say in the final ones, since the two err differently.
    """

    net: VoxelNet
    members: np.ndarray
    structures: tuple[LabelledStructure, ...]
    first_anchor: int
    offset: np.ndarray
    fit: FitLabeller | None = None
    settings: LabellerSettings = LabellerSettings()

    def label(self, scan: Scan, start: Start) -> dict[int, Segment]:
        rotation = start.rotation
        centre = self._centre(scan, rotation, start.points[self.first_anchor :].mean(axis=0) + rotation @ self.offset)
        chances = self._chances(scan, rotation, centre)
        clear_beyond(chances, scan.grid)
        starts = {}
        if self.fit:
            starts = self._starts(chances, scan.grid, rotation, centre)
            self._blend(chances, self.fit.fitted(scan, starts, rotation))
            clear_beyond(chances, scan.grid)
        return self._segments(chances, scan.grid, rotation, centre, starts)

    def paint(self, segments: Mapping[int, Segment], grid: Grid) -> LabelMap:
        labels, by_size = [own.label for own in self.structures], sorted(self.structures, key=lambda own: -own.volume)
        fields = {own.label: found.evidence for own in by_size if (found := segments.get(own.label)) and found.evidence}
        shared = self.members.T.astype(int) @ self.members
        return paint_fields(fields, {(labels[a], labels[b]) for a, b in np.argwhere(shared)}, grid)

    def survey(self, scan: Scan, rotation: np.ndarray, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the coarse levels see around `centre`: each structure's volume in its usual ones, and its middle."""
        region = self.net.reader.lattice.covering(scan.grid, rotation, centre)
        looks = [self.net.reader.atlas is not None]
        chances = self.net.chances(scan, rotation, centre, region, looks, 1, self.settings.sure_from)
        likeliest = chances.likeliest()
        index = np.nonzero(likeliest)
        weights = chances.array[(*index, likeliest[index])] / 255
        sums = [
            np.bincount(likeliest[index], weights * along, len(self.members)) for along in (1, *index)
        ] @ self.members
        shares = sums[0] * chances.grid.voxel_volume / [own.volume for own in self.structures]
        return shares, chances.grid.to_world((sums[1:] / np.maximum(sums[0], 1e-9)).T)

    def _chances(self, scan: Scan, rotation: np.ndarray, centre: np.ndarray) -> Chances:
        """In the box that held the training structures, widened wherever a larger one runs into its side."""
        settings, covering = self.settings, partial(self.net.reader.lattice.covering, scan.grid, rotation, centre)
        region, spare = covering(), np.zeros((2, 3), int)
        count = int(np.clip(settings.voxels_of_all_looks // np.prod(region.shape), 1, settings.most_looks))
        looks = [n % 2 == 0 for n in range(count)]
        for _ in range(1 + settings.widenings):
            chances = self.net.chances(scan, rotation, centre, region, looks, 0, settings.sure_from)
            inside = chances.array[..., 0] < 128
            touching = np.array([[np.count_nonzero(inside.take(end, axis)) for axis in range(3)] for end in (0, -1)])
            reached = touching > settings.touching * np.count_nonzero(inside) ** (2 / 3)
            spare = spare + reached * np.ceil(settings.widening * np.array(region.shape)).astype(int)
            if (wider := covering(spare)).shape == region.shape:
                break
            region = wider
        return chances

    def _starts(self, chances: Chances, view: Grid, rotation: np.ndarray, centre: np.ndarray) -> dict[int, Mesh]:
        """For the fit: the meshes on the network's own masks."""
        if not self.settings.rough_start:
            first = self._segments(Chances(chances.array.copy(), chances.grid), view, rotation, centre, {})
            return {label: own.completed for label, own in first.items() if own.completed}
        starts = {}
        for n, mask in rough_masks(chances, self.members, [own.form for own in self.structures]).items():
            own = self.structures[n]
            if own.template and self._is_large_enough(own, mask, view) and (surface := Isosurface.of(mask, view)):
                usual = own.placed(rotation, centre)
                starts[own.label] = draw_template(own.template, surface, rotation, usual, rough=True).completed
        return starts

    def _segments(
        self, chances: Chances, view: Grid, rotation: np.ndarray, centre: np.ndarray, starts: Mapping[int, Mesh]
    ) -> dict[int, Segment]:
        segments = {}
        for n, field in find_fields(chances, self.members, [own.form for own in self.structures]).items():
            own = self.structures[n]
            if self._is_large_enough(own, field.values, view):
                mesh, completed = _meshes(own, field.values, view, rotation, centre, starts.get(own.label))
                confidence = min(field.confidence, own.best_dice(_volume(field.values)))
                segments[own.label] = Segment(mesh, confidence, field.values, completed)
        return segments

    def _centre(self, scan: Scan, rotation: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """Where the structures that the network sees put the anatomy. If it sees little, it looks everywhere."""
        places = np.array([own.place for own in self.structures]) @ rotation.T

        def judged(centre: np.ndarray) -> tuple[float, np.ndarray]:
            shares, middles = self.survey(scan, rotation, centre)
            shares = np.minimum(shares, 1)
            says = np.r_[self.settings.say_of_the_start, shares**2]
            return float(shares.mean()), np.average([centre, *(middles - places)], axis=0, weights=says)

        share, centre = judged(expected)
        if share < self.settings.lost_below and (elsewhere := self._search(scan, rotation, expected)) is not None:
            other_share, other = judged(judged(elsewhere)[1])
            in_view = scan.grid.contains(other + self.net.reader.probes @ rotation.T).mean()  # a slab shows little
            if other_share > share + self.settings.lost_below * in_view:
                return other
        return centre

    def _search(self, scan: Scan, rotation: np.ndarray, centre: np.ndarray) -> np.ndarray | None:
        """The place in the whole scan around which the network sees most of any structure."""
        lattice = self.net.reader.lattice
        region = replace(lattice, box=(scan.grid.corners - centre) @ rotation).covering(scan.grid, rotation, centre)
        if np.prod(region.shape) > self.settings.most_searched:
            return None
        chances = self.net.chances(scan, rotation, centre, region, [False], level=len(lattice.folds) - 1)
        seen = (chances.array[..., 0] < 128).astype(np.float32)
        seen = ndimage.gaussian_filter(seen, self.net.reader.length / chances.grid.spacing, mode="constant")
        return chances.grid.to_world(np.array(np.unravel_index(seen.argmax(), seen.shape))) if seen.any() else None

    def _blend(self, chances: Chances, fitted: Mapping[int, Mesh]) -> None:
        """The fit has no say on the voxels of structures that it lacks, or of those that overlap."""
        votes, heard = np.zeros(chances.grid.shape, np.uint8), np.arange(len(self.members)) == 0
        for n, own in sorted(enumerate(self.structures), key=lambda pair: -pair[1].volume):
            if own.label in fitted and self.members[:, n].sum() == 1:
                box = bounding_box(chances.grid, fitted[own.label].vertices)
                votes[box][rasterise(fitted[own.label], chances.grid.cropped(box))], heard[n + 1] = n + 1, True
        chances.hear(votes, heard, self.settings.say_of_the_fit, self.settings.say_within)

    def _is_large_enough(self, structure: LabelledStructure, field: Volume, view: Grid) -> bool:
        box = bounding_box(view, field.grid.corners)
        cut = any(side.start == 0 or side.stop == count for side, count in zip(box, view.shape, strict=True))
        share = self.settings.least_cut_volume if cut else self.settings.least_volume
        return _volume(field) >= share * structure.least_volume


def _volume(field: Volume) -> float:
    return int(np.count_nonzero(field.array > 0)) * field.grid.voxel_volume


def _meshes(
    structure: LabelledStructure,
    field: Volume,
    view: Grid,
    rotation: np.ndarray,
    centre: np.ndarray,
    start: Mesh | None,
) -> tuple[Mesh, Mesh | None]:
    """The mesh on `field`, and the same with any part that it lacks."""
    if (template := structure.template) and (surface := Isosurface.of(field, view)):
        drawing = draw_template(template, surface, rotation, start or structure.placed(rotation, centre))
        return drawing.mesh, drawing.completed
    mesh = plain_surface(field)
    assert mesh is not None  # a field has a positive voxel
    return mesh, None
