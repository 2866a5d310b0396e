"""Fitting each structure, blending the fit with its networks' votes, and painting the meshes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from anatomark.geometry import Grid, LabelMap, Mesh, Scan, Volume
from anatomark.geometry.overlap import dice
from anatomark.geometry.raster import paint, rasterise
from anatomark.geometry.sampling import resample
from anatomark.labelling.fitted.region_net import RegionNet
from anatomark.labelling.fitted.whole_net import WholeNet
from anatomark.labelling.labeller import Segment, Start
from anatomark.runtime.registry import stored
from anatomark.shapes.cost import BoundaryCost
from anatomark.shapes.fitting import FitSettings, fit_shape
from anatomark.shapes.model import ShapeModel
from anatomark.shapes.outline import Outline, drawn_onto, solid


@stored("blend-settings")
@dataclass(frozen=True)
class BlendSettings:
    """How a fit and its networks' chances become one surface. Lengths are in the voxels of those chances."""

    say_of_the_fit: float = 0.18  # its share in each voxel's chance: enough to decide where the networks are unsure
    say_of_the_whole: float = 0.6  # the convolutional network's share of the two networks' say, as their errors differ
    fit_blur: float = 0.8  # turns the fit's staircase into chances
    inside_from: float = 0.48  # just under a half, as averaging shrinks what is convex
    rounds: int = 3  # a fit that started badly gets further from the labelled voxels
    agreed: float = 0.925  # Dice between the fit and those voxels, above which another round gains nothing
    thick: float = 12  # thinner structures are all necks, and keep their blobs
    core: float = 0.27  # how far above the threshold the smoothed chances of a body lie, and those of a neck do not
    core_blur: float = 1.0  # takes thin necks below that
    smallest_core: float = 0.1  # of the largest; smaller ones are leaks
    vertices_per_stiffness: float = 80  # the mesh is drawn on stiffly at first, so that its vertices keep their places
    last_stiffness: float = 1.5  # and at last follows single voxels
    vertices_per_step: float = 800  # a finer mesh needs more steps between the two


@stored("structure-fit")
@dataclass(frozen=True, eq=False)
class StructureFit:
    """In models of format 1, `region` labels the voxels around the fit, and `whole` adds its opinion."""

    shape: ShapeModel
    costs: tuple[BoundaryCost, ...]
    region: RegionNet | None = None
    whole: WholeNet | None = None


@stored("fit-labeller")
@dataclass(frozen=True, eq=False)
class FitLabeller:
    """A `Labeller` whose masks are its meshes. `structures` follow `labels`, and `touching` are the pairs of labels,
    the lower first, that share an edge.
    """

    labels: tuple[int, ...]
    structures: tuple[StructureFit, ...]
    touching: tuple[tuple[int, int], ...]
    fit: FitSettings = FitSettings()
    blend: BlendSettings = BlendSettings()

    def label(self, scan: Scan, start: Start) -> dict[int, Segment]:
        parts, rotation = dict(zip(self.labels, self.structures, strict=True)), start.rotation
        segments, chances, unsettled = {}, {}, dict(start.meshes)
        for _ in range(self.blend.rounds):
            fitted = {}
            for label, mesh in self.fitted(scan, unsettled, rotation).items():
                part = parts[label]
                if part.region is None:
                    segments[label] = Segment(mesh, _settledness(scan, mesh, rotation, part.costs[-1]))
                else:
                    chances[label], covered = self._chances(scan, mesh, rotation, part.region, part.whole)
                    fitted[label] = mesh, covered
            unsettled = {}
            for label, (mesh, covered) in fitted.items():
                own = chances[label]
                rivals = [
                    chances[other] for other in chances if (min(label, other), max(label, other)) in self.touching
                ]
                field = self._decide(own, rivals, thickness=3 * mesh.volume / mesh.area)
                drawn = drawn_onto(mesh, Outline.of(field, scan.grid), self._stiffnesses(len(mesh.vertices)))
                seen = resample(scan.levels[-1], own.grid, outside=-1).array >= 0
                inside = field.array[seen] > 0
                segments[label] = Segment(drawn, dice(own.array[seen], inside))
                if inside.any() and dice(covered[seen], inside) < self.blend.agreed:
                    unsettled[label] = drawn
        return segments

    def fitted(self, scan: Scan, starts: Mapping[int, Mesh], rotation: np.ndarray) -> dict[int, Mesh]:
        """By label, where the shape fit alone leads from each of `starts`."""
        parts = dict(zip(self.labels, self.structures, strict=True))
        return {
            n: fit_shape(scan, own, rotation, parts[n].shape, parts[n].costs, self.fit) for n, own in starts.items()
        }

    def paint(self, segments: Mapping[int, Segment], grid: Grid) -> LabelMap:
        return LabelMap(paint({label: own.mesh for label, own in segments.items()}, grid, self.touching), grid)

    def _chances(
        self, scan: Scan, mesh: Mesh, rotation: np.ndarray, region: RegionNet, whole: WholeNet | None
    ) -> tuple[Volume, np.ndarray]:
        """The blended chance of each voxel around the fitted `mesh`, and which of those voxels it covers."""
        voted = region.chances(scan, mesh, rotation)
        if whole is not None:
            second = whole.chances(scan, mesh, rotation)
            first = resample(voted, second.grid, outside=0).array
            voted = Volume(first + self.blend.say_of_the_whole * (second.array - first), second.grid)
        covered = rasterise(mesh, voted.grid)
        prior = ndimage.gaussian_filter(covered.astype(np.float32), self.blend.fit_blur, mode="nearest")
        return Volume(voted.array + self.blend.say_of_the_fit * (prior - voted.array), voted.grid), covered

    def _decide(self, own: Volume, rivals: Sequence[Volume], thickness: float) -> Volume:
        """A field that is positive in the structure, from its chances and those of the structures that it touches."""
        others = [resample(rival, own.grid, outside=0).array for rival in rivals]
        values = own.array + sum(others) - np.float32(self.blend.inside_from)
        for other in others:
            # Between touching structures the edge lies where they are equally likely, however unsure each is.
            values = np.minimum(values, own.array - other)
        inside = solid(values > 0)
        if thickness > self.blend.thick * own.grid.spacing[0]:
            inside = self._without_leaks(values, inside)
        return Volume(np.where(inside, np.abs(values), -np.abs(values)), own.grid)

    def _without_leaks(self, values: np.ndarray, inside: np.ndarray) -> np.ndarray:
        """`inside`, less the blobs that hang on the main body by a thin or doubtful neck."""
        cores, count = ndimage.label(ndimage.gaussian_filter(values, self.blend.core_blur) * inside > self.blend.core)
        sizes = np.bincount(cores.ravel())[1:]
        if count < 2 or (kept := sizes >= self.blend.smallest_core * sizes.max()).all():
            return inside
        from skimage.segmentation import watershed

        return solid(np.r_[False, kept][watershed(-values, cores, mask=inside)])

    def _stiffnesses(self, vertices: int) -> np.ndarray:
        steps = int(np.clip(vertices / self.blend.vertices_per_step, 2, 10))
        return np.geomspace(vertices / self.blend.vertices_per_stiffness, self.blend.last_stiffness, steps)


def _settledness(scan: Scan, mesh: Mesh, rotation: np.ndarray, cost: BoundaryCost) -> float:
    """How little the vertices would still like to move."""
    profiles = cost.search(scan, mesh, rotation)
    return float(1 - np.abs(profiles.cheapest()).mean() / np.abs(profiles.offsets).max())
