"""CPU time and peak memory of reading a scan, beside SimpleITK's.

python benchmarks/volume_reading.py DICOM_FOLDER

The folder holds one axial series. Its slices are also repeated to 1,000, as DICOM and as .nii.gz.
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pydicom
import SimpleITK as sitk

from anatomark.io.images import read_volume, write_volume

SLICES = 1000


def read_with_simpleitk(path: Path) -> sitk.Image:
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else path)


def lengthen(series: Path, folder: Path) -> None:
    files = sorted(series.iterdir())
    (folder / "dicom").mkdir()
    for k in range(SLICES):
        dataset = pydicom.dcmread(files[k % len(files)])
        dataset.ImagePositionPatient, dataset.SOPInstanceUID = [0, 0, k], f"2.25.{k + 1}"
        dataset.save_as(folder / "dicom" / f"{k}.dcm")
    write_volume(read_volume(folder / "dicom"), folder / "long.nii.gz")


def measure(read, path: Path) -> tuple[float, float]:
    """CPU seconds, and the megabytes (on Linux) by which the process's peak grew."""
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    read(path)
    return time.process_time() - start, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / 1e6


def main(series: Path) -> None:
    # A new process for each task gives each its own peak.
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        pool.submit(lengthen, series, Path(folder)).result()
        for path in (series, Path(folder, "dicom"), Path(folder, "long.nii.gz")):
            ours, peer = (pool.submit(measure, read, path).result() for read in (read_volume, read_with_simpleitk))
            print(
                f"{path.name}: {ours[0]:.2f} s, {ours[1]:.0f} MB; "
                f"SimpleITK {peer[0]:.2f} s, {peer[1]:.0f} MB; time ratio {ours[0] / peer[0]:.2f}"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
