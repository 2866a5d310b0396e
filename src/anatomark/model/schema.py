"""Every part of anatomark's own that a model file may hold, and its fields. Saving and opening are held to this.

A new `@stored` class gets a line: `"its-name": Part("its fields")`. A new field of an old class is added to that line
as a keyword, with the value that makes older files predict what they did. Such a value never changes, whatever becomes
of the class's default. Any other change to a released part needs a new `FORMAT_VERSION` and a step in `migrations`.
"""

from typing import Any

FORMAT_VERSION = 2


class Part:
    """The fields that every file has, and those that are `implied` in a file from before they were stored."""

    def __init__(self, required: str = "", /, **implied: Any) -> None:
        self.fields, self.implied = {*required.split(), *implied}, implied


def node(name: str, /, **fields: Any) -> dict[str, Any]:
    """A part as it stands in a file's tree. The fields that it lacks take their implied values."""
    return {"part": name, "fields": fields}


SCHEMA = {
    # The model
    "calibration": Part(
        "usual_evidence radius_factors usual_errors usual_radii odds may_be_absent qualities",
        gates=node("not-found-gates"),
        foreign_evidence=0.55,
        ordinary_evidence=0.8,
        radius_in_deviations=2.5,
        least_radius=0,
        suspicion=None,
        measured=True,
    ),
    "model": Part(
        "intensity voxel landmark_names structure_names pipeline calibration settings",
        review=node("review-thresholds"),
        curves=(),
        side_names=("usual", "mirrored"),
        channel_names=(),
        further_intensities=(),
        usual_view=None,
    ),
    "not-found-gates": Part(
        recognition=0.5,
        in_view=0.5,
        chance_if_optional=0.05,
        share_of_usual_dice=0.75,
        vouching_share=None,
        most_by_masks_alone=1,
        probability=0,
        widest_beyond=None,
    ),
    "pipeline": Part("landmarks labels structures labeller tips"),
    "quality-scale": Part("usual_confidence usual_dice doubtful", most_per_confidence=1.5),
    "review-thresholds": Part(
        familiar=0.95,
        probable=0.7,
        may_be_in_view=0.3,
        widest_radius=2.5,
        radius_spread=None,
        sound_flagged=1 / 6,
        suspicion_spread=0.82,
        rival=0.8,
        other_pose=0.8,
        uncovered=0.25,
    ),
    "suspicion-scale": Part("usual spreads"),
    "usual-view": Part("voxels fields"),
    # Landmarks
    "landmark-model": Part("locator detector nets refines", settings=node("placing-settings"), upright_margin=None),
    "locator": Part(
        "spatial probe network compass beacons extent", settings=node("locator-settings"), tilt_compass=None
    ),
    "locator-settings": Part(
        vote_parts=4,
        error_parts=25,
        rough_parts=8,
        dense_parts=13,
        most_probes=8000,
        error_per_distance=0.25,
        weight_power=3,
        witnesses_one_in=6,
        fewest_witnesses=20,
        beacons_a_witness=3,
        particles=400,
        compass_rounds=6,
        hypotheses=4,
        distinct_degrees=30,
        tilt_particles=64,
        tilt_rounds=4,
        tilt_spread=15,
    ),
    "merged-detector": Part("members step keep"),
    "patch-pca": Part("mean modes variances residual", residual_directions=100),
    "pca-boost": Part("appearance stumps calibration", candidates=300, scales=(0.5, 1.0, 2.0, 4.0, 8.0)),
    "placing-settings": Part(
        convincing=0.55,
        neutral_support=0.5,
        unsupported=0.05,
        support_width=0.5,
        shifts_a_beacon=2,
        other_locations=2,
        least_room=1e9,  # no rival is sought
        least_rival=0.5,
        least_other_pose=1e9,  # nor another pose
        edge_weight=0.2,
        prior_weight=0.3,
        error_share=0.25,
        turned_evidence=0.4,
        least_tilt=15,
        tilt_margin=1.03,
    ),
    "point-net": Part("probe network reach usual_pile", settings=node("point-net-settings")),
    "point-net-settings": Part(
        vote_unit=0.5,
        near_step=1 / 3,
        near_side=9,
        far_step=1 / 2.2,
        far_side=17,
        pile_width=0.15,
        even_odds=0.25,
        most_votes=200,
        least_share_in_view=0.4,
        most_candidates=10,
        voter_pairs=40,
        voter_degrees=4,
        first_spread=0.16,
        least_spread=0.05,
        most_spread=0.3,
        sharp_voxels=1.5,
        spread_per_error=3,
    ),
    "spatial-model": Part("mean modes scatter", settings=node("spatial-settings")),
    "spatial-settings": Part(
        mode_share=0.7,
        smooth_share=0.4,
        own_share=0.2,
        smooth_width=0.5,
        size_spread=0.05,
        candidate_noise=0.1,
        tails=6.0,
        undetected=0.01,
        most_rounds=20,
        second_start=False,
        changes_one_in=16,
    ),
    "stumps": Part("features thresholds votes"),
    # Landmarks on surfaces
    "breakage": Part(
        "surroundings fitting_share least_unit across_share overhang_gain hole_weight overhang_weight likeness_weight"
        " offset"
    ),
    "landmark-transfer": Part("widths points steps tolerance stiffness choosiness most_templates"),
    "pose-search": Part("templates settings"),
    "pose-search-settings": Part(
        "starting_templates part_shares starts tolerance distinct finalists stiffness judges unseen_cost"
        " smallest_piece whole_starts",
        loose_tolerance=None,
    ),
    "surface-landmark-model": Part(
        "search transfer spatial detector nets refines voxel extent heights on_surface mirror_cost settings placing",
        breakage=None,
        clearances=None,
    ),
    "surface-placing-settings": Part(
        "close_call most_poses good_fit network_share broken_off broken_off_gaps broken_off_spread",
        least_evidence=0,
        flawless=0.1,
        elsewhere=0.05,
        break_share=0.5,
    ),
    "surface-template": Part("points normals spacing landmarks"),
    # Shapes and boundary costs
    "boundary-net": Part(
        "probe network offsets places guides stride",
        encoding=node("positional-encoding"),
        interior=node("structure-interior"),
    ),
    "joint dictionary cost": Part("foreground background sparsity weight box step offsets", fit=None, projected=True),
    "profile cost": Part("means modes variances noise step offsets", fit=None),
    "regional dictionary cost": Part(
        "regions guides dictionaries step offsets rounds", settings=node("regional-cost-settings")
    ),
    "regional-cost-settings": Part(
        box_lengths=(9, 5),
        box_widths=(1.5, 1),
        box_steps=(1, 3),
        mean_weight=0.5,
        constant=0.1,
        sparsity=1,
        sharpness=4,
        side_weight=0.15,
        neighbour_weight=4,
        agreement_passes=4,
        disagreement_chance=0.003,
        temperature=2.0,
    ),
    "shape-fit-settings": Part(
        steps=(None, None, None, 0.08, 0.05, 0.03, 0.02),
        overshoot=1.5,
        noise_edges=10,
        least_weight=0.01,
        least_variance=0.01,
        fewest_in_view=10,
    ),
    "shape-model": Part("mean modes deviations"),
    "structure-interior": Part(depth=1.2, smoothing_parts=5, most_samples=1000),
    "structure-model": Part("shape anchors", usual_pose_weight=0.3, least_share_in_view=0.08),
    "summed-fit": Part("bumps reaches blurs stride growth logarithmic", levelled=False),
    "tip": Part("landmark label direction softness offset", lobe_width=15),
    # Labellers
    "blend-settings": Part(
        say_of_the_fit=0.18,
        say_of_the_whole=0.6,
        fit_blur=0.8,
        inside_from=0.48,
        rounds=3,
        agreed=0.925,
        thick=12,
        core=0.27,
        core_blur=1.0,
        smallest_core=0.1,
        vertices_per_stiffness=80,
        last_stiffness=1.5,
        vertices_per_step=800,
    ),
    "fit-labeller": Part("labels structures touching", fit=node("shape-fit-settings"), blend=node("blend-settings")),
    "atlas": Part("roots corner step input_gain say"),
    "cell-reader": Part("lattice tones probes length frequencies least_deviation", atlas=None),
    "labelled-structure": Part("label form template place volume least_volume", most_volume=None),
    "lattice": Part("axes steps folds box thick kept_degrees kept_ratio kept_slice_ratio"),
    "network-labeller": Part("net members structures first_anchor offset fit settings"),
    "network-labeller-settings": Part(
        "say_of_the_start lost_below most_searched voxels_of_all_looks most_looks least_volume least_cut_volume "
        "say_of_the_fit",
        say_within=0.3,
        touching=0.05,
        widening=0.25,
        widenings=2,
        rough_start=False,
        sure_from=None,
    ),
    "pyramid-level": Part("weights"),
    "voxel-net": Part("reader levels"),
    "region-net": Part(
        "probe network",
        encoding=node("positional-encoding"),
        interior=node("structure-interior"),
        farthest=1.0,
        contradicts=0.3,
    ),
    "structure-fit": Part("shape costs region whole"),
    "whole-net": Part("network step", interior=node("structure-interior"), margin=7, place_gain=0.15),
    # Networks and values
    "conv-net": Part("layers dilations"),
    "curve": Part("name indices closed patch"),
    "intensity": Part("knots", own_percentiles=(0.5, 98), own_headroom=1.25, usual=None, hides_strays=False),
    "form": Part("fixed parts cavities islands holes most_islands most_holes"),
    "mesh": Part("vertices faces"),
    "network": Part("layers"),
    "positional-encoding": Part(frequencies=(2, 4), linear_gain=0.4, wave_gain=0.3),
    "probe": Part("patterns steps outside", least_likeness_width=0.07),
    "sigmoid": Part("slope offset"),
    "sparse dictionary": Part("atoms"),
    "usual-values": Part("floor tissue profile"),
}
