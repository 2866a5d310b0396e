"""CPU time and peak memory on the largest inputs: a TIFF stack of 2,000 cubed, and 100 structures that overlap.

python benchmarks/large_inputs.py MODEL SCAN

SCAN is a small scan that MODEL knows, such as one of `anatomark demo`. It is enlarged to the stack, whose equal slices
are links to one file. The structures are nested balls on a DICOM series of 512 x 512 x 500.
"""

import os
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pydicom
import tifffile

from anatomark.cli import main as command
from anatomark.io.dicom.derived import item
from anatomark.io.images import read_grid, read_volume
from anatomark.io.labels import read_labels, write_labels
from anatomark.io.masks import Mask, join_masks

SIDE, SHAPE, STRUCTURES = 2000, (512, 512, 500), 100
ENDINGS = (".seg.nrrd", ".dcm", ".rtstruct.dcm")


def write_stack(scan: Path, folder: Path) -> str:
    """Returns its spacing."""
    volume = read_volume(scan).canonical()
    array = volume.array
    k, j, i = (np.arange(SIDE) * size // SIDE for size in array.shape)
    folder.mkdir()
    for n in range(SIDE):
        if n and k[n] == k[n - 1]:
            os.link(folder / f"{n - 1}.tif", folder / f"{n}.tif")
        else:
            tifffile.imwrite(folder / f"{n}.tif", array[k[n]][np.ix_(j, i)])
    return ",".join(map(str, (volume.grid.spacing * array.shape / SIDE)[::-1]))


def write_series(folder: Path) -> None:
    folder.mkdir()
    for k in range(SHAPE[2]):
        place = {
            "ImagePositionPatient": [0, 0, k],
            "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
            "PixelSpacing": [1, 1],
        }
        dataset = item(SOPClassUID=pydicom.uid.CTImageStorage, SeriesInstanceUID="2.25.1", Modality="CT", **place)
        dataset.set_pixel_data(np.zeros(SHAPE[:2], np.uint8), "MONOCHROME2", 8)
        dataset.save_as(folder / f"{k}.dcm", enforce_file_format=True)


def write_structures(series: Path, path: Path) -> None:
    """25 places, each with four balls of 20 to 80 voxels across, one inside the other."""
    scan, masks = read_volume(series), {}
    distances = np.linalg.norm(np.indices((81, 81, 81)) - 40, axis=0)
    for n in range(STRUCTURES):
        box = tuple(slice(start, start + 81) for start in (n // 20 * 100, n // 4 % 5 * 100, n // 4 * 16))
        masks[n + 1] = Mask.of(distances < 10 * (n % 4 + 1), scan.grid, box)
    write_labels(join_masks(masks, scan.grid, {}), path, like=scan)


def read_structures(series: Path, path: Path) -> None:
    assert len(read_labels(path, read_grid(series)).covered) == 0.75 * STRUCTURES


def measure(work, *arguments) -> str:
    """CPU seconds, and the peak memory (on Linux) of this process or of its largest child."""
    start = sum(os.times()[:4])
    work(*arguments)
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return f"{sum(os.times()[:4]) - start:.1f} s, {peak * 1024 / 1e9:.2f} GB"


def main(model: str, scan: Path) -> None:
    # A new process for each task gives each its own peak.
    with (
        tempfile.TemporaryDirectory() as name,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        stack, series, out = (Path(name, part) for part in ("stack", "series", "out"))
        predict = ["predict", model, str(stack), "-o", str(out), "--jobs", "1", "--spacing", write_stack(scan, stack)]
        print("predict the stack:", pool.submit(measure, command, predict).result())
        print((out / "structures.csv").read_text())
        write_series(series)
        for ending in ENDINGS:
            for work in (write_structures, read_structures):
                print(work.__name__, ending, pool.submit(measure, work, series, Path(name, f"a{ending}")).result())


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
