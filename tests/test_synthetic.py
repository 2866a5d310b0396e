import numpy as np
from scipy import ndimage

from anatomark.cli.synthetic import synthetic_case


def test_annotations_lie_on_the_anatomy():
    for number in range(4):
        image, labels, landmarks = synthetic_case(number, side=40)
        assert (ndimage.binary_dilation(labels.array == 1) & (labels.array == 2)).any()
        assert (landmarks["bead"] is None) == (number == 3)
        for name in {"fork", "bead"} - {"bead" if number == 3 else ""}:
            assert image.array[tuple(np.rint(image.grid.to_index(landmarks[name])).astype(int))] > 140
        tip = labels.grid.to_world(np.argwhere(labels.array == 2)) - landmarks["tip"]
        assert np.linalg.norm(tip, axis=1).min() < 4
