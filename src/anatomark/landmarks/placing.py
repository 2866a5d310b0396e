"""The landmark half of the pipeline: locate, detect, choose jointly, refine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from anatomark.geometry import Scan
from anatomark.geometry.transforms import rotation_angle
from anatomark.landmarks.detector import Candidates, Detector, DetectorTrainer, LandmarkExample, Location, stacked
from anatomark.landmarks.learned.locator import Locator, train_locator
from anatomark.landmarks.learned.point_net import PointNet, sightings, train_point_net
from anatomark.landmarks.learned.symmetry import mirror_partners
from anatomark.landmarks.spatial import FEWEST_TO_COMPARE, SpatialModel
from anatomark.learning.context import Context
from anatomark.runtime.registry import stored

_SAMPLES_IN_ALL = 18_000_000
_SAMPLES_EACH = (300_000, 1_200_000)  # the least and the most for one of the user's landmarks
_SAMPLES_AN_ANCHOR = 200_000
_UPRIGHT_MARGIN = 1.2
_EFFORT_FOR_ONE = 0.3


@stored("placing-settings")
@dataclass(frozen=True)
class PlacingSettings:
    """When a location is believed. Support is the likelihood, from 0 to 1, of the best candidate at a position."""

    convincing: float = 0.55  # mean support, below which the locator may be misled and other locations are tried
    neutral_support: float = 0.5  # speaks neither for a location nor against it
    unsupported: float = 0.05  # below this, a landmark is sought further away
    support_width: float = 0.5  # in reaches: a candidate further off is another place
    shifts_a_beacon: int = 2  # candidates of each that may shift the whole anatomy: the best may be its mirror image
    other_locations: int = 2  # each costs a search for every landmark
    least_room: float = 0.33  # of a typical scan's side: a thinner part beside the anatomy is not searched for a rival
    least_rival: float = 0.5  # of the location's agreement, for a rival to be worth the networks' time
    least_other_pose: float = 0.8  # likewise; a wrong pose in the right place gets much agreement
    edge_weight: float = 0.2  # as evidence, of a landmark at the scan's very edge, where it is hard to see
    prior_weight: float = 0.3  # of neutral support in the evidence, so that one lone landmark proves little
    error_share: float = 0.25  # of the votes' scatter that is left in their mean
    turned_evidence: float = 0.4  # the least for an orientation that no training scan had
    least_tilt: float = 15  # degrees: the networks bear less, and the compass errs by half as much
    tilt_margin: float = 1.03  # times the upright strength, that a tilted placement must have

    def score(self, support: np.ndarray) -> float:
        """A landmark in view counts for a location if it is well supported, and against it if not."""
        return float(np.sum(support - self.neutral_support))

    def evidence(self, support: np.ndarray, weights: np.ndarray) -> float:
        """The mean support of the landmarks, each by how well it is in view."""
        total = weights @ support + self.prior_weight * self.neutral_support
        return float(total / (weights.sum() + self.prior_weight)) if weights.any() else 0.0


@dataclass(frozen=True, eq=False)
class Placement:
    """Every landmark's position, in or out of view, with the raw measures of doubt that calibration works on.

    `agreement` is that of the locator's probes. `likeness` is each landmark's support among the networks' candidates,
    from 0 to 1, and `evidence` about its mean over those in view. `errors` are rough standard errors in mm.
    `surprises` are the landmarks' distances from where the others would put them, in standard deviations.
    `rival` is the strength of a second, separate location, as a share of this one's, and `other_pose` that of another
    pose or side in this one.

    A surface has more: each landmark's chance of being `in_view` and not broken off, the specimen's `size` beside the
    usual one, and whether it is `mirrored`, if it has a side. `uncovered` is the share of a whole specimen that it
    lacks. `breaks` are the landmarks' distances in mm from a rim that training did not show there, or else infinite.
    """

    agreement: float
    evidence: float
    candidates: Sequence[Candidates]
    rotation: np.ndarray
    positions: np.ndarray
    errors: np.ndarray
    likeness: np.ndarray
    surprises: np.ndarray
    in_view: np.ndarray | None = None
    size: float = 1.0
    mirrored: bool | None = None
    rival: float = 0.0
    other_pose: float = 0.0
    uncovered: float = 0.0
    breaks: np.ndarray | None = None

    @property
    def strength(self) -> float:
        """Of the case that the anatomy is there: the locator agrees with itself, and the networks bear it out."""
        return float(np.sqrt(self.agreement * self.evidence))


@stored("landmark-model")
@dataclass(frozen=True, eq=False)
class LandmarkModel:
    """Without a `detector`, the `nets` also give the candidates. Without `refines`, the chosen ones stand.

    A model from too few scans to tell whether pose varies has an `upright_margin`: it takes a scan as it lies, unless
    the evidence for another orientation is that many times stronger.
    """

    locator: Locator
    detector: Detector | None
    nets: tuple[PointNet, ...]
    refines: bool
    settings: PlacingSettings = PlacingSettings()
    upright_margin: float | None = None

    @property
    def spatial(self) -> SpatialModel:
        return self.locator.spatial

    def is_turned(self, rotation: np.ndarray) -> bool:
        """Whether a placement's `rotation` was searched for, and is not just the scan's own."""
        return self.locator.compass is not None and not (self.upright_margin and np.array_equal(rotation, np.eye(3)))

    def place(self, scan: Scan) -> Placement:
        """With the strength of any rival in the rest of the scan."""
        placement, rival = self._oriented(scan), 0.0
        for part in scan.beside(placement.positions, self.settings.least_room * self.locator.extent):
            located = self.locator.locate(part, None if self.locator.compass else placement.rotation)[:1]
            rival = max(rival, self._rivalry(part, located, placement, self.settings.least_rival))
        return replace(placement, rival=rival)

    def _rivalry(
        self, scan: Scan, located: Sequence[tuple[Location, float]], placement: Placement, least: float
    ) -> float:
        """The strength of the best of what was `located` that is not the `placement`, as a share of that one's.

        One with under `least` of its agreement is not put to the networks.
        """
        strength, reaches = 0.0, [net.reach for net in self.nets]
        for location, agreement in located:
            if agreement >= least * placement.agreement:
                guess = self._try(scan, location)
                moved = np.linalg.norm(guess.chosen - placement.positions, axis=1) > reaches
                if np.mean(moved & scan.grid.contains(guess.chosen)) >= 0.5:
                    strength = max(strength, np.sqrt(agreement * self._evidence(scan, guess.candidates, guess.chosen)))
        return strength / max(placement.strength, 1e-9)

    def _oriented(self, scan: Scan) -> Placement:
        """Unless pose varied in training, the scan is taken as it lies if no other orientation is clearly stronger."""
        if self.upright_margin:
            other, margin = self._place(scan, None), self.upright_margin
        elif rotation_angle(tilt := self.locator.tilt(scan)) > self.settings.least_tilt:
            other, margin = self._place(scan, tilt), self.settings.tilt_margin
        else:
            return self._place(scan, None)
        upright = self._place(scan, np.eye(3))
        stronger = other.strength > margin * upright.strength
        return other if stronger and other.evidence > self.settings.turned_evidence else upright

    def _place(self, scan: Scan, axes: np.ndarray | None) -> Placement:
        """Where the networks do not bear out the locator, other locations are tried and the best is kept."""
        (location, agreement), *turned = self.locator.locate(scan, axes)
        guess = self._try(scan, location)
        if guess.mean_support < self.settings.convincing:
            others = [self._try(scan, other) for other in self._other_locations(scan, location)]
            guess = max([guess, *(other for other in others if other.score > 0)], key=lambda g: g.score)
        if self.detector is None:
            candidates, chosen, detected = self._with_strays(scan, guess)
        else:
            candidates = self.detector.detect(scan, guess.location)
            chosen, detected = self.locator.spatial.choose(candidates, guess.location, self.locator.error, scan.grid)
        rotation = self.locator.rotation(chosen) if axes is None else axes
        estimates = [net.refine(scan, at, rotation) for net, at in zip(self.nets, chosen, strict=True)]
        refined, errors = np.array([at for at, _ in estimates]), np.array([error for _, error in estimates])
        # A landmark inferred to lie out of view must not be dragged in by probes that see something else.
        positions, trusted = chosen, detected | scan.grid.contains(chosen)
        if self.refines and trusted.any():
            # The vaguer a landmark is, the more the others say about where it lies.
            known = np.where(trusted[:, None], refined, np.nan)
            agreed = self.locator.spatial.complete(known, rotation, errors * self.settings.error_share)
            positions = np.where(trusted[:, None], agreed, chosen)
        evidence = max(self._evidence(scan, guess.candidates, at) for at in (guess.chosen, positions))
        likeness = self._support(guess.candidates if self.detector else candidates, positions)
        surprises = self.spatial.surprises(np.where(trusted[:, None], refined, chosen), rotation)
        placement = Placement(agreement, evidence, candidates, rotation, positions, errors, likeness, surprises)
        return replace(placement, other_pose=self._rivalry(scan, turned, placement, self.settings.least_other_pose))

    def _evidence(self, scan: Scan, candidates: Sequence[Candidates], positions: np.ndarray) -> float:
        """The mean support of the landmarks in view."""
        depths = scan.grid.depth(positions) / [net.reach for net in self.nets]
        weights = np.clip(depths, self.settings.edge_weight, 1) * (depths >= 0)
        return self.settings.evidence(self._support(candidates, positions), weights)

    def _try(self, scan: Scan, location: Location) -> "_Guess":
        found = [
            net.candidates(scan, at, location.rotation) for net, at in zip(self.nets, location.positions, strict=True)
        ]
        chosen, detected = self.locator.spatial.choose(found, location, self.locator.error, scan.grid)
        support = self._support(found, chosen)[scan.grid.contains(chosen)]
        return _Guess(location, found, chosen, detected, support, self.settings.score(support))

    def _with_strays(self, scan: Scan, guess: "_Guess") -> tuple[Sequence[Candidates], np.ndarray, np.ndarray]:
        """Choose again after a wider search for the landmarks in view that have no support where they should be."""
        found, location = list(guess.candidates), guess.location
        strays = np.flatnonzero(scan.grid.contains(guess.chosen))[guess.support < self.settings.unsupported]
        if not len(strays) or guess.mean_support < self.settings.neutral_support:
            return found, guess.chosen, guess.detected
        for n in strays:
            found[n] = self.nets[n].candidates(scan, guess.chosen[n], location.rotation, far=True)
        return found, *self.locator.spatial.choose(found, location, self.locator.error, scan.grid)

    def _other_locations(self, scan: Scan, location: Location) -> list[Location]:
        """Search far and wide, let each good candidate shift the whole anatomy, and keep the shifts best borne out."""
        beacons, rotation = self.locator.beacons, location.rotation
        expected = self.locator.spatial.mean @ rotation.T
        found = [self.nets[n].candidates(scan, location.positions[n], rotation, far=True) for n in beacons]
        shifts = [
            at - expected[n]
            for n, own in zip(beacons, found, strict=True)
            for at in own.positions[: self.settings.shifts_a_beacon]
        ]
        scores = []
        for shift in shifts:
            places = expected[beacons] + shift
            support = support_at(found, places, [self.nets[n] for n in beacons], 1.0)
            scores.append(self.settings.score(support[scan.grid.contains(places)]))
        best = np.argsort(scores, kind="stable")[::-1][: self.settings.other_locations]
        return [Location(rotation, expected + shifts[n]) for n in best]

    def _support(self, candidates: Sequence[Candidates], positions: np.ndarray) -> np.ndarray:
        return support_at(candidates, positions, self.nets, self.settings.support_width)


@dataclass(frozen=True, eq=False)
class _Guess:
    """The joint choice among the networks' candidates around one location, and the `support` of those in view."""

    location: Location
    candidates: Sequence[Candidates]
    chosen: np.ndarray
    detected: np.ndarray
    support: np.ndarray
    score: float

    @property
    def mean_support(self) -> float:
        return float(self.support.mean()) if len(self.support) else 0.0


def support_at(
    candidates: Sequence[Candidates], positions: np.ndarray, nets: Sequence[PointNet], width: float
) -> np.ndarray:
    """For each landmark, the likelihood of its best candidate within about `width` reaches of its position."""
    places, likelihoods = stacked(candidates)
    distances = np.linalg.norm(places - positions[:, None], axis=-1) / [[net.reach * width] for net in nets]
    return np.max(likelihoods * np.exp(-(distances**4)), axis=1, initial=0)


def suited(context: Context, cases: int) -> Context:
    """A single case is soon learnt by heart, so its training is cut short."""
    most = _EFFORT_FOR_ONE * max(context.effort, 1) if cases == 1 else np.inf
    return replace(context, effort=min(context.effort, most))


def train_landmarks(
    examples: Sequence[LandmarkExample],
    named: int,
    pose_varies: bool,
    context: Context,
    detector: DetectorTrainer | None,
    refines: bool,
) -> LandmarkModel:
    """The first `named` landmarks are the user's. The rest only start the shape fit, and get less training."""
    spatial, context = SpatialModel.learn(examples, context.voxel, context.extent), suited(context, len(examples))
    margin = _UPRIGHT_MARGIN if not pose_varies and len(examples) < FEWEST_TO_COMPARE else None
    mirror, partners = mirror_partners(spatial.mean[:named], spatial.scatter[:named])
    each = float(np.clip(_SAMPLES_IN_ALL / max(named, 1), *_SAMPLES_EACH))

    def net(index: int) -> PointNet:
        seen = sightings(examples, index, partners[index] if index < named else -1, mirror)
        samples = context.effort * (each if index < named else _SAMPLES_AN_ANCHOR)
        return train_point_net(
            seen, spatial.scatter[index], samples, context.voxel, context.extent, context.rng("point", index)
        )

    locator, trained, nets = context.workers.together(
        lambda: train_locator(examples, spatial, pose_varies or margin is not None, context),
        lambda: detector(examples, context) if detector else None,
        lambda: context.workers.map(net, range(len(spatial.mean))),
    )
    return LandmarkModel(locator, trained, tuple(nets), refines, upright_margin=margin)
