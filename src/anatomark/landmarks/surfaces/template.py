"""A training specimen as a template, and laying points of another specimen on it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from anatomark.geometry import Grid
from anatomark.geometry.cloud import Cloud
from anatomark.runtime.compiled import kernel
from anatomark.runtime.registry import stored

_POINTS = 4000
_MOST_CELLS = 2**19
_DAMPING = 2e-3


@stored("surface-template")
@dataclass(frozen=True, eq=False)
class Template:
    """`points` (n, 3), about `spacing` apart and in spatial order, their `normals` to either side, and `landmarks`.

    All are in the model's frame, where specimens have one pose, size and side. A landmark is NaN where it has none.
    """

    points: np.ndarray
    normals: np.ndarray
    spacing: float
    landmarks: np.ndarray

    @classmethod
    def of(cls, samples: Cloud, landmarks: np.ndarray) -> "Template":
        thin = samples.thinned(_POINTS)
        points, normals = thin.points.astype(np.float32), thin.normals.astype(np.float32)
        return cls(points, normals, float(np.sqrt(samples.area / _POINTS)), landmarks)

    @cached_property
    def cloud(self) -> Cloud:
        return Cloud(self.points.astype(float), self.normals.astype(float), np.full(len(self.points), self.spacing**2))

    @cached_property
    def _lookup(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """Each point beside its normal; the number of the point nearest to each cell; the first cell; a cell's side."""
        volume = np.prod(np.ptp(self.points, axis=0) + 8 * self.spacing)
        step = max(self.spacing, float(volume / _MOST_CELLS) ** (1 / 3))
        grid = Grid.around(self.points, step, margin=4 * self.spacing)
        numbers = np.full(grid.shape, -1, np.int32)
        numbers[tuple(np.rint(grid.to_index(self.points)).astype(int).T)] = np.arange(len(self.points))
        nearest = ndimage.distance_transform_edt(numbers < 0, return_distances=False, return_indices=True)
        return np.hstack([self.points, self.normals]), numbers[tuple(nearest)], grid.index_to_world[:3, 3].copy(), step

    def fit(
        self, patches: np.ndarray, maps: np.ndarray, tolerances: np.ndarray, stiffness: float = np.inf
    ) -> tuple[np.ndarray, np.ndarray]:
        """Iterated closest points from each of the (n, 4, 4) `maps`: their misfits from 0 to 1, and the better maps.

        `patches` (n or 1, points, 7) hold positions, normals and weights. There is a step for each of the `tolerances`:
        the distance, in the patch's own units, at which a point counts half. So no map gains by shrinking its patch.
        With a finite `stiffness`, a map may also shear.
        """
        maps, tolerances = np.array(maps, float), np.asarray(tolerances, float)
        freedoms, stiffness = (12, stiffness) if np.isfinite(stiffness) else (7, 0.0)
        misfits = _fit(np.ascontiguousarray(patches), maps, tolerances, freedoms, stiffness, *self._lookup)
        return misfits, maps


def as_patch(cloud: Cloud) -> np.ndarray:
    """(1, points, 7), for `Template.fit`."""
    return np.column_stack([cloud.points, cloud.normals, np.ones(len(cloud))])[None]


@kernel
def _fit(
    patches: np.ndarray,
    maps: np.ndarray,
    tolerances: np.ndarray,
    freedoms: int,
    stiffness: float,
    targets: np.ndarray,
    numbers: np.ndarray,
    origin: np.ndarray,
    step: float,
) -> np.ndarray:
    """Gauss-Newton steps on the distance to the template, in a shift, a turn, a scale and five shears."""
    count = patches.shape[1]
    misfits, rows = np.ones(len(maps)), np.empty((13, count), np.float32)
    system, change, total, moved = np.empty((12, 13)), np.zeros(12), np.zeros(12), np.empty((3, 4))
    for n in range(len(maps)):
        patch, m = patches[n % len(patches)], maps[n]
        mass = cx = cy = cz = square = 0.0
        for p in range(count):
            x, y, z, w = patch[p, 0], patch[p, 1], patch[p, 2], patch[p, 6]
            mass, cx, cy, cz = mass + w, cx + w * x, cy + w * y, cz + w * z
        cx, cy, cz = cx / mass, cy / mass, cz / mass
        for p in range(count):
            square += patch[p, 6] * ((patch[p, 0] - cx) ** 2 + (patch[p, 1] - cy) ** 2 + (patch[p, 2] - cz) ** 2)
        total[:] = 0
        for round_ in range(len(tolerances)):
            scale = 0.0
            for a in range(3):
                scale += (m[a, 0] ** 2 + m[a, 1] ** 2 + m[a, 2] ** 2) / 3
            scale = np.sqrt(scale)
            radius, tolerance = scale * np.sqrt(square / mass) + 1e-9 * step, scale * tolerances[round_]
            ox = m[0, 0] * cx + m[0, 1] * cy + m[0, 2] * cz + m[0, 3]
            oy = m[1, 0] * cx + m[1, 1] * cy + m[1, 2] * cz + m[1, 3]
            oz = m[2, 0] * cx + m[2, 1] * cy + m[2, 2] * cz + m[2, 3]
            fitting = weights = 0.0
            for p in range(count):
                x = m[0, 0] * patch[p, 0] + m[0, 1] * patch[p, 1] + m[0, 2] * patch[p, 2] + m[0, 3]
                y = m[1, 0] * patch[p, 0] + m[1, 1] * patch[p, 1] + m[1, 2] * patch[p, 2] + m[1, 3]
                z = m[2, 0] * patch[p, 0] + m[2, 1] * patch[p, 1] + m[2, 2] * patch[p, 2] + m[2, 3]
                t = numbers[
                    np.uint32(min(max((x - origin[0]) / step + 0.5, 0.0), numbers.shape[0] - 1.0)),
                    np.uint32(min(max((y - origin[1]) / step + 0.5, 0.0), numbers.shape[1] - 1.0)),
                    np.uint32(min(max((z - origin[2]) / step + 0.5, 0.0), numbers.shape[2] - 1.0)),
                ]
                dx, dy, dz = x - targets[t, 0], y - targets[t, 1], z - targets[t, 2]
                gx, gy, gz = float(targets[t, 3]), float(targets[t, 4]), float(targets[t, 5])
                facing = 0.0
                for a in range(3):
                    facing += (gx * m[0, a] + gy * m[1, a] + gz * m[2, a]) * patch[p, 3 + a]
                # The template is flat for a cell around each point. Beyond that, the distance is to the rim.
                distance = dx * gx + dy * gy + dz * gz
                beside = np.sqrt(max(dx * dx + dy * dy + dz * dz - distance * distance, 0.0))
                if beside > 1.5 * step:
                    kept, height = 1 - 1.5 * step / beside, distance * 1.5 * step / beside
                    gx, gy, gz = kept * dx + height * gx, kept * dy + height * gy, kept * dz + height * gz
                    distance = np.sqrt(gx * gx + gy * gy + gz * gz)
                    gx, gy, gz = gx / distance, gy / distance, gz / distance
                fit = patch[p, 6] * min((facing / scale) ** 2, 1.0) / (1 + (distance / tolerance) ** 2)
                fitting += fit
                weight = fit / (1 + (distance / tolerance) ** 2)
                weights += weight
                root = np.sqrt(weight)
                gx, gy, gz = root * gx, root * gy, root * gz
                x, y, z = (x - ox) / radius, (y - oy) / radius, (z - oz) / radius
                rows[0, p], rows[1, p], rows[2, p], rows[6, p] = gx, gy, gz, x * gx + y * gy + z * gz
                rows[3, p], rows[4, p], rows[5, p] = y * gz - z * gy, z * gx - x * gz, x * gy - y * gx
                if freedoms > 7:
                    rows[7, p], rows[8, p], rows[9, p] = y * gz + z * gy, z * gx + x * gz, x * gy + y * gx
                    rows[10, p], rows[11, p] = x * gx - y * gy, 0.577 * (x * gx + y * gy - 2 * z * gz)
                rows[freedoms, p] = -root * distance / radius
            misfits[n] = 1 - fitting / mass
            for a in range(freedoms):
                for b in range(a, freedoms + 1):
                    product = np.float32(0)
                    for p in range(count):
                        product += rows[a, p] * rows[b, p]
                    system[a, b] = product / (weights + 1e-12)
                spring = stiffness if a >= 6 else 0.1 * stiffness
                system[a, a] += _DAMPING + spring
                system[a, freedoms] -= spring * total[a]
            _solve(system, freedoms, change)
            for a in range(freedoms):
                total[a] += change[a]
            _compose(m, change, (ox, oy, oz), radius, moved)
    return misfits


@kernel
def _solve(system: np.ndarray, size: int, solution: np.ndarray) -> None:
    """Eliminate in the upper triangle of a positive definite system, whose right side is column `size`."""
    for a in range(size):
        for b in range(a + 1, size):
            factor = system[a, b] / system[a, a]
            for c in range(b, size + 1):
                system[b, c] -= factor * system[a, c]
    for a in range(size - 1, -1, -1):
        rest = system[a, size]
        for b in range(a + 1, size):
            rest -= system[a, b] * solution[b]
        solution[a] = rest / system[a, a]


@kernel
def _compose(m: np.ndarray, change: np.ndarray, centre: tuple[float, ...], radius: float, spare: np.ndarray) -> None:
    """Follow the map `m` by a step about `centre`, in place."""
    x, y, z, growth = change[3] / 2, change[4] / 2, change[5] / 2, np.exp(min(max(change[6], -0.1), 0.1))
    gain = 2 / (1 + x * x + y * y + z * z)  # Cayley's formula turns exactly, so a similarity stays one
    for column in range(4):
        u, v, w = m[0, column], m[1, column], m[2, column]
        if column == 3:
            u, v, w = u - centre[0], v - centre[1], w - centre[2]
        a, b, c = y * w - z * v, z * u - x * w, x * v - y * u
        u, v, w = u + gain * (a + y * c - z * b), v + gain * (b + z * a - x * c), w + gain * (c + x * b - y * a)
        flat = 0.577 * change[11]
        spare[0, column] = u * (1 + change[10] + flat) + change[9] * v + change[8] * w
        spare[1, column] = v * (1 - change[10] + flat) + change[9] * u + change[7] * w
        spare[2, column] = w * (1 - 2 * flat) + change[8] * u + change[7] * v
    for a in range(3):
        for column in range(4):
            m[a, column] = growth * spare[a, column]
        m[a, 3] += centre[a] + radius * change[a]
