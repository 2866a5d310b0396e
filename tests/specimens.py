"""Made-up surface specimens: a body with five unlike horns, whose tips are the landmarks."""

import numpy as np
import trimesh

from anatomark.geometry import Landmarks, Mesh
from anatomark.geometry.mesh import unit
from anatomark.geometry.transforms import random_rotations
from anatomark.io.landmarks import write_landmarks
from anatomark.io.meshes import write_mesh

NAMES = ("long", "blunt", "sharp", "low", "tail")
_WAYS = unit(np.array([[1, 0.1, 0], [0, 1, 0.3], [0.2, -0.3, 1], [0.3, -1, -0.5], [-1, 0.5, -0.5]]))
_HEIGHTS, _WIDTHS = np.array([0.9, 0.6, 0.8, 0.4, 0.5]), np.array([0.3, 0.4, 0.2, 0.3, 0.25])


def specimen(seed, size=1.0, mirrored=False):
    """A mesh about 35 mm long at a size of one, in a random pose, and its landmarks. The last is at its centre."""
    rng, ball = np.random.default_rng(seed), trimesh.creation.icosphere(4)
    tips = (ball.vertices @ unit(_WAYS + rng.normal(0, 0.04, _WAYS.shape)).T).argmax(axis=0)
    gaps = np.linalg.norm(ball.vertices[:, None] - ball.vertices[tips], axis=-1)
    radii = 1 + np.exp(-((gaps / _WIDTHS) ** 2)) @ (_HEIGHTS * rng.uniform(0.9, 1.1, 5))
    linear = size * (-1 if mirrored else 1) * random_rotations(rng, 1)[0] * [12, 9, 8]
    centre = rng.normal(0, 50, 3)
    vertices = (ball.vertices * radii[:, None]) @ linear.T + centre
    return Mesh(vertices, ball.faces), Landmarks.from_dict(
        dict(zip(NAMES, vertices[tips], strict=True)) | {"c": centre}
    )


def spindle(seed, taper):
    """A flattened spindle in a random pose, with a landmark at each end. Only a `taper` tells the ends apart."""
    rng, ball = np.random.default_rng(seed), trimesh.creation.icosphere(4)
    along = ball.vertices[:, :1]
    widths = 1 + (taper + rng.normal(0, 0.02)) * along + along**2 / 2
    vertices = np.c_[along, widths * ball.vertices[:, 1:]] * [20, 9, 6] * rng.uniform(0.95, 1.05, 3)
    vertices = vertices @ random_rotations(rng, 1)[0].T
    ends = {"top": vertices[along.argmax()], "foot": vertices[along.argmin()]}
    return Mesh(vertices, ball.faces), Landmarks.from_dict(ends)


def write_specimens(root, count):
    """A data set of sizes up to threefold, in every format. Every third specimen is mirrored."""
    for n in range(count):
        mesh, landmarks = specimen(n, 0.6 * 3 ** (n / (count - 1)), n % 3 == 1)
        write_mesh(mesh, root / f"images/s{n}.{('ply', 'stl', 'obj', 'vtk', 'vtp')[n % 5]}")
        write_landmarks(landmarks, root / f"landmarks/s{n}.mrk.json")
    return root
