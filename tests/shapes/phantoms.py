"""Small synthetic anatomies with awkward shapes, and checks of meshes. Each shape says which points (n, 3) it holds."""

import json
from dataclasses import dataclass

import numpy as np
import trimesh
from scipy import ndimage

from anatomark.geometry import Grid, LabelMap, Mesh, Volume
from anatomark.geometry.transforms import random_rotations
from anatomark.io.images import write_volume
from anatomark.shapes.membrane import folded_faces


def ellipsoid(centre, half_axes):
    return lambda points: np.linalg.norm((points - centre) / half_axes, axis=1) < 1


def jaw(points):
    """A U-shaped plate 9 mm thick, whose ends rise."""
    x, y, z = (points - (0, -12, 24)).T
    across = np.where(y < 0, np.hypot(x, y), np.abs(x)) - 38
    return (np.abs(across) < 4.5) & (y < 34) & (z > -10) & (z < 10 + 1.4 * np.maximum(y - 16, 0))


def kidney(side):
    """A bean on the left (1) or right (-1), thicker at its upper end. The two mirror each other."""

    def holds(points):
        x, y, z = (points * (side, 1, 1) - (36, 14, -22)).T
        return np.hypot(np.hypot((x + z**2 / 70) / 13, y / 11) / (1 + np.clip(z, -30, 30) / 90), z / 24) < 1

    return holds


def kidneys(points):
    return kidney(1)(points) | kidney(-1)(points)


def ring(points):
    x, y, z = (points - (0, -28, -8)).T
    return np.hypot(np.hypot(x, y) - 18, z) < 7.5


def bone(points):
    """A shaft with a head to one side and a knob in front, so that it differs from its mirror image."""
    shaft = (np.hypot(points[:, 0], points[:, 1]) < 9) & (np.abs(points[:, 2] + 5) < 52)
    return shaft | ellipsoid((17, 0, 46), 15)(points) | ellipsoid((0, -12, 30), (8, 12, 9))(points)


def lesions(seed):
    rng = np.random.default_rng(seed)
    balls = [ellipsoid(rng.uniform(-45, 45, 3), rng.uniform(8, 15)) for _ in range(rng.integers(3, 6))]
    return lambda points: np.any([ball(points) for ball in balls], axis=0)


@dataclass
class Subject:
    """One scan of shapes that are posed and bent at random. `place` takes points of the shapes into the scan."""

    image: Volume
    labels: LabelMap
    rotation: np.ndarray
    place: object


def subject(number, shapes, *, step=4.0, field=144.0, any_pose=False, unlabelled=()):
    """`shapes` is {label: shape}. The `unlabelled` shapes are as bright as bone."""
    rng = np.random.default_rng(number)
    side, origin = round(field / step), rng.uniform(-50, 50, 3)
    grid = Grid.from_axes((side,) * 3, step * np.eye(3), origin - step * (side - 1) / 2)
    rotation = random_rotations(rng, 1, None if any_pose else 4)[0]
    centre, linear = origin + rng.uniform(-4, 4, 3), rotation * rng.uniform(0.93, 1.07, 3)
    waves, phases, heights = rng.normal(0, 0.035, (3, 5)), rng.uniform(0, 7, 5), rng.normal(0, 1.3, (5, 3))

    def unbent(points):
        local = (points - centre) @ linear
        return local + np.sin(local @ waves + phases) @ heights

    def place(wanted):
        points = centre + np.zeros_like(wanted)
        for _ in range(30):
            points = points + (wanted - unbent(points)) @ rotation.T
        return points

    points = unbent(grid.points())
    values = np.where(ellipsoid(0, (72, 62, 95))(points), 20.0, -1000.0)
    labels = np.zeros(len(points), np.uint8)
    for shape in unlabelled:
        values[shape(points)] = 400
    for label, shape in shapes.items():
        inside = shape(points)
        labels[inside], values[inside] = label, 180
    image = ndimage.gaussian_filter(values.reshape(grid.shape), 0.5) + rng.normal(0, 12, grid.shape)
    return Subject(Volume(image.astype(np.int16), grid), LabelMap(labels.reshape(grid.shape), grid), rotation, place)


def write_case(folder, number, image, labels=None):
    write_volume(image, folder / f"images/case_{number:02}.nii.gz")
    if labels is not None:
        write_volume(labels, folder / f"labels/case_{number:02}.nii.gz")


def name_structures(folder, names):
    (folder / "dataset.json").write_text(json.dumps({"labels": {name: value for value, name in names.items()}}))


def sphere(radius=10.0, centre=(0, 0, 0), subdivisions=3):
    ball = trimesh.creation.icosphere(subdivisions)
    return Mesh(ball.vertices * radius + centre, ball.faces)


def dice(a, b):
    return 2 * np.sum(a & b) / (a.sum() + b.sum())


def pieces_and_tunnels(mesh):
    """The topology of a mesh, which must be closed, outward in every piece and without folds."""
    peer = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)
    assert peer.is_watertight and peer.is_winding_consistent
    pieces = peer.split(only_watertight=False)
    assert all(piece.volume > 0 for piece in pieces)
    assert not folded_faces(mesh).any()
    return len(pieces), len(pieces) - peer.euler_number // 2
