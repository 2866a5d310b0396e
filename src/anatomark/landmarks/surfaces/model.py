"""Placing landmarks on a surface: find its pose, carry them from templates, refine them, and set them on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from anatomark.geometry import Scan
from anatomark.geometry.surface import SampledSurface
from anatomark.landmarks.detector import Detector, Location
from anatomark.landmarks.learned.point_net import PointNet
from anatomark.landmarks.placing import Placement, PlacingSettings, support_at
from anatomark.landmarks.spatial import SpatialModel
from anatomark.landmarks.surfaces.breakage import Breakage
from anatomark.landmarks.surfaces.drawing import drawn
from anatomark.landmarks.surfaces.posing import fix_a_turn, moved, resized, scale_of, similarity, without_shear
from anatomark.landmarks.surfaces.rims import rim_distances
from anatomark.landmarks.surfaces.search import Pose, PoseSearch
from anatomark.landmarks.surfaces.transfer import Transfer
from anatomark.runtime.registry import stored


@stored("surface-placing-settings")
@dataclass(frozen=True)
class SurfaceSettings:
    close_call: float = 1.12  # a pose that costs less than this times the best is put to the networks too
    most_poses: int = 3
    least_evidence: float = 0.4  # less support from the networks is chance, and speaks for no pose
    good_fit: float = 0.5  # the share of a specimen that lies on a template, from which it raises no doubt
    network_share: float = 0.75  # of the way from the templates' position to the network's: their errors differ
    broken_off: float = 0.8  # scatters from the surface, plus its likeness, at which a landmark is missing
    broken_off_gaps: float = 3  # or that many times the gap of the specimen's well-supported landmarks
    broken_off_spread: float = 0.12  # and how gradually
    flawless: float = 0.1  # a cost below which poses are equally good: real specimens differ by more
    elsewhere: float = 0.05  # of the model's extent: what lies further off is in another place
    break_share: float = 0.5  # of a landmark's clearance, within which a rim is a break


@stored("surface-landmark-model")
@dataclass(frozen=True, eq=False)
class SurfaceLandmarkModel:
    """The counterpart of `LandmarkModel` for surfaces. All its lengths are those of a specimen of the usual size.

    `extent` is the side of a square with that specimen's area. `heights` are the furthest that each landmark lies from
    the surface in training, and those `on_surface` are set on it. `mirror_cost` multiplies the cost of a mirrored pose,
    and is None for anatomy that is its own mirror image. Without a `breakage`, a landmark's distance from the surface
    alone says whether it is broken off. In training, the landmarks seldom have a rim within their `clearances`.
    """

    search: PoseSearch
    transfer: Transfer
    spatial: SpatialModel
    detector: Detector | None
    nets: tuple[PointNet, ...]
    refines: bool
    voxel: float
    extent: float
    heights: np.ndarray
    on_surface: np.ndarray
    mirror_cost: float | None
    settings: SurfaceSettings = SurfaceSettings()
    placing: PlacingSettings = PlacingSettings()
    breakage: Breakage | None = Breakage()
    clearances: np.ndarray | None = None

    def is_turned(self, rotation: np.ndarray) -> bool:
        return True

    def place(self, scan: Scan) -> Placement:
        """Of the poses that fit about equally well, the one that the networks support best is kept."""
        assert scan.surface is not None
        surface, settings = scan.surface, self.settings
        poses = self.search.poses(surface.cloud, self.mirror_cost)
        costs = np.array([pose.cost for pose in poses])
        close = np.count_nonzero(costs[: settings.most_poses] <= settings.close_call * costs[0])
        tried = [self._try(surface, pose) for pose in poses[:close]]
        supports = np.maximum([own.evidence for own in tried], settings.least_evidence)
        n = int(np.argmax(supports / costs[:close] ** 2))
        best, whole, elsewhere = tried[n], self._whole(poses[n]), settings.elsewhere * tried[n].size * self.extent
        # The networks are taken to support a pose that was not put to them as well as the chosen one.
        merits = np.r_[supports, np.full(len(poses) - close, supports[n])] / np.maximum(costs, settings.flawless) ** 2
        return replace(
            best,
            other_pose=float(np.max(merits * self._differ(poses, poses[n], elsewhere)) / merits[n]),
            uncovered=float(np.mean(np.linalg.norm(surface.nearest(whole).points - whole, axis=1) > elsewhere)),
            breaks=self._breaks(surface, best),
        )

    def _differ(self, poses: Sequence[Pose], chosen: Pose, by: float) -> np.ndarray:
        """Whether each has another side, or moves a landmark. One on the axis of a round shape stays where it is."""
        own, *others = (moved(self.spatial.mean, np.linalg.inv(pose.best)) for pose in (chosen, *poses))
        moves = np.linalg.norm(np.array(others) - own, axis=-1).max(axis=1)
        return (moves > by) | [pose.mirrored != chosen.mirrored for pose in poses]

    def _breaks(self, surface: SampledSurface, placement: Placement) -> np.ndarray | None:
        if self.clearances is None:
            return None
        reaches = self.settings.break_share * placement.size * self.clearances
        return rim_distances(surface.cloud, placement.positions, reaches)

    def _try(self, surface: SampledSurface, pose: Pose) -> Placement:
        settings, spatial = self.settings, self.spatial
        frame, carried = self._carry(surface, pose)
        back, size, upright = np.linalg.inv(frame), 1 / scale_of(frame), np.eye(3)
        scan = drawn(resized(surface.cloud, frame), self.voxel)
        found = [net.candidates(scan, at, upright) for net, at in zip(self.nets, carried, strict=True)]
        candidates, chosen = found, carried
        if self.detector:
            candidates = list(self.detector.detect(scan, location := Location(upright, carried)))
            chosen, _ = spatial.choose(candidates, location, self.voxel, scan.grid)
        estimates = [net.refine(scan, at, upright) for net, at in zip(self.nets, chosen, strict=True)]
        refined, errors = np.array([at for at, _ in estimates]), np.array([error for _, error in estimates])
        errors = np.hypot(errors, np.linalg.norm(refined - carried, axis=1) / 2)
        positions = carried + settings.network_share * (refined - carried) if self.refines else chosen
        likeness = support_at(found, positions, self.nets, self.placing.support_width)

        # The templates know where a landmark would be, while a network may take the edge of a break for it.
        if self.breakage:
            in_view = self.breakage.chances_in_view(
                surface, size * self.extent, self._whole(pose), moved(carried, back), size * self.heights, likeness
            )
        else:
            gaps = surface.distances(moved((carried + positions) / 2, back)) / size - self.heights
            in_view = self._in_view(gaps, likeness)
        positions = moved(positions, back)
        positions = np.where((self.on_surface & (in_view > 0.1))[:, None], surface.closest(positions), positions)
        return Placement(
            min((1 - pose.misfits.min()) / settings.good_fit, 1.0),
            self.placing.evidence(likeness, np.maximum(in_view, self.placing.edge_weight)),
            [replace(own, positions=moved(own.positions, back)) for own in candidates],
            back[:3, :3] / size * (-1 if pose.mirrored else 1),
            positions,
            size * errors,
            likeness,
            spatial.surprises(refined, upright),
            in_view,
            size,
            None if self.mirror_cost is None else pose.mirrored,
        )

    def _whole(self, pose: Pose) -> np.ndarray:
        """Points of the template that fits best among those with most landmarks, laid on the specimen."""
        lacking = [np.isnan(template.landmarks).sum() for template in self.search.templates]
        best = np.lexsort((pose.misfits, lacking))[0]
        return moved(self.search.templates[best].points[::4], np.linalg.inv(pose.maps[best]))

    def _in_view(self, gaps: np.ndarray, likeness: np.ndarray) -> np.ndarray:
        """The chance that each landmark is not broken off, from how much further it is from the surface than usual.

        A specimen unlike the templates has wide gaps even where the networks are sure, and is allowed more.
        """
        settings, weights = self.settings, likeness**2 + 1e-9
        usual = np.average(np.minimum(np.abs(gaps), 3 * self.spatial.scatter), weights=weights)
        allowed = np.maximum(self.spatial.scatter, settings.broken_off_gaps * usual) * (settings.broken_off + likeness)
        return expit((1 - gaps / allowed) / settings.broken_off_spread)

    def _carry(self, surface: SampledSurface, pose: Pose) -> tuple[np.ndarray, np.ndarray]:
        """The (4, 4) map into the model's frame, found as in training, and there the templates' landmarks."""
        best = np.argsort(pose.misfits, kind="stable")[: self.transfer.most_templates]
        templates, extent = [self.search.templates[n] for n in best], self.extent / scale_of(pose.best)
        carried, mean = self.transfer(surface.cloud, templates, pose.maps[best], extent), self.spatial.mean
        if fix_a_turn(carried, mean):
            frame = similarity(carried, mean, pose.mirrored)
        else:
            frame = without_shear(pose.best, surface.cloud)
        carried = moved(carried, frame)
        if (unknown := np.isnan(carried)).any():
            inferred = mean if unknown.all() else self.spatial.complete(carried, np.eye(3), self.voxel)
            carried = np.where(unknown, inferred, carried)
        return frame, carried
