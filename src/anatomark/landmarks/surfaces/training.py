"""Learning to place landmarks on surfaces."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from anatomark.geometry.cloud import Cloud
from anatomark.landmarks.detector import DetectorTrainer, LandmarkExample
from anatomark.landmarks.learned.point_net import PointNet, PointNetTraining, sightings, train_point_net
from anatomark.landmarks.learned.symmetry import mirror_partners
from anatomark.landmarks.placing import suited
from anatomark.landmarks.spatial import SpatialModel
from anatomark.landmarks.surfaces.drawing import drawn
from anatomark.landmarks.surfaces.model import SurfaceLandmarkModel
from anatomark.landmarks.surfaces.posing import common_frame, mirrors, moved, resized, scale_of
from anatomark.landmarks.surfaces.rims import rim_distances
from anatomark.landmarks.surfaces.search import PoseSearch, is_symmetric
from anatomark.landmarks.surfaces.template import Template
from anatomark.landmarks.surfaces.transfer import Transfer
from anatomark.learning.augmentation import Strengths
from anatomark.learning.context import Context

_VOXELS_A_SIDE = 200  # of a square with a specimen's area
_AS_A_SCAN = 0.75  # of that side: the `Context.extent` of a scan that suits the networks
_MOST_TEMPLATES = 32
_SAMPLES_IN_ALL = 8_000_000
_SAMPLES_EACH = (60_000, 300_000)
_ON_SURFACE = 1.5  # voxels: the median distance of a landmark that was meant to lie on the surface
_MOST_CLEARANCE = 0.16  # of the side; a rim further off says nothing about a landmark
_UNSEEN_SIDE = 1.05  # the cost of a mirrored pose if no training specimen is, so that it must fit clearly better

# A shell has no contrast to vary, and templates bring the probes close to the landmark and nearly upright.
_PLAN = PointNetTraining(
    spread_shares=(0.35, 0.4, 0.2, 0.05),
    anywhere=0.04,
    wrong_side=0.04,
    crop=0.2,
    degrees=3,
    stretch=0.05,
    outside=0.0,
    strengths=Strengths(blur_chance=0, log_gain_spread=0, log_bend_spread=0, offset_spread=0, twist_spread=0),
)


def train_on_surfaces(
    examples: Sequence[LandmarkExample], context: Context, detector: DetectorTrainer | None, refines: bool
) -> SurfaceLandmarkModel:
    """Each example's scan has a `surface`, in any pose and of any size and side."""
    examples = [e for e in examples if e.present.any()]
    surfaces = [e.scan.surface for e in examples if e.scan.surface]
    maps = common_frame([surface.cloud for surface in surfaces], np.array([e.positions for e in examples]))
    clouds = [resized(surface.cloud, each) for surface, each in zip(surfaces, maps, strict=True)]
    extent = float(np.sqrt(np.median([cloud.area for cloud in clouds])))
    context = replace(suited(context, len(examples)), voxel=extent / _VOXELS_A_SIDE, extent=extent * _AS_A_SCAN)
    scans = context.workers.map(lambda cloud: drawn(cloud, context.voxel), clouds)
    posed = [
        replace(e, scan=scan, positions=moved(e.positions, each), rotation=np.eye(3))
        for e, scan, each in zip(examples, scans, maps, strict=True)
    ]
    spatial = SpatialModel.learn(posed, context.voxel, context.extent)
    # The spatial model is centred on its landmarks, while here all share the templates' frame.
    spatial = replace(spatial, mean=np.nanmean([e.positions for e in posed], axis=0))
    chosen = _whole_first(clouds, posed)[:_MOST_TEMPLATES]
    symmetric = is_symmetric(clouds[chosen[0]])
    mirror, partners = mirror_partners(spatial.mean, spatial.scatter)
    samples = context.effort * float(np.clip(_SAMPLES_IN_ALL / len(partners), *_SAMPLES_EACH))

    def net(index: int) -> PointNet:
        seen, rng = sightings(posed, index, partners[index] if symmetric else -1, mirror), context.rng("point", index)
        return train_point_net(seen, spatial.scatter[index], samples, context.voxel, context.extent, rng, _PLAN)

    trained, nets = context.workers.together(
        lambda: detector(posed, context) if detector else None, lambda: context.workers.map(net, range(len(partners)))
    )
    heights = [s.distances(e.positions) * scale_of(each) for s, e, each in zip(surfaces, examples, maps, strict=True)]
    return SurfaceLandmarkModel(
        PoseSearch(tuple(Template.of(clouds[n], posed[n].positions) for n in chosen)),
        Transfer(),
        spatial,
        trained,
        tuple(nets),
        refines,
        context.voxel,
        extent,
        np.nanquantile(heights, 0.9, axis=0),
        np.nanmedian(heights, axis=0) < _ON_SURFACE * context.voxel,
        None if symmetric else 1.0 if any(map(mirrors, maps)) else _UNSEEN_SIDE,
        clearances=_clearances(clouds, posed, extent),
    )


def _clearances(clouds: Sequence[Cloud], posed: Sequence[LandmarkExample], extent: float) -> np.ndarray:
    """For each landmark, the distance within which nine in ten specimens have no rim."""
    reaches = np.full(len(posed[0].positions), _MOST_CLEARANCE * extent)
    rims = [rim_distances(cloud, e.positions, reaches) for cloud, e in zip(clouds, posed, strict=True)]
    return np.nanquantile(np.where([e.present for e in posed], np.minimum(rims, reaches), np.nan), 0.1, axis=0)


def _whole_first(clouds: Sequence[Cloud], posed: Sequence[LandmarkExample]) -> np.ndarray:
    """The order that starts with those that have most landmarks and the usual area."""
    areas = np.array([cloud.area for cloud in clouds])
    return np.lexsort((np.abs(areas - np.quantile(areas, 0.6)), [-e.present.sum() for e in posed]))
