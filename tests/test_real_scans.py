"""The two commands on a small part of a real cohort, at low effort. The floors catch a fault, not a slight loss."""

import json


def part(source, folder, count):
    """A data set of links to the first cases of `source`."""
    cases = [path.name.split(".")[0] for path in sorted((source / "images").iterdir())][:count]
    for path in source.glob("*/*"):
        if path.name.split(".")[0] in cases:
            (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
            (folder / path.parent.name / path.name).symlink_to(path)
    return folder


def test_hippocampus_accuracy(run, shared, tmp_path):
    data = part(shared / "data/hippocampus/train", tmp_path / "train", 12)
    unseen = part(shared / "data/hippocampus/test", tmp_path / "test", 6)
    assert run("train", data, "-o", tmp_path / "model", "--effort", 0.1).code == 0
    assert run("predict", tmp_path / "model", unseen / "images", "-o", tmp_path / "out").code == 0
    scores = json.loads(run("evaluate", unseen, tmp_path / "out", "--json").out)
    assert scores["dice"] > 0.78 and scores["worst_dice"] > 0.6, scores
