"""Times whole commands, reading and writing included, and prints one table. Run it on an idle Linux machine.

    python benchmarks/speed.py DATA [--only train predict series large start scale cores others] [--work FOLDER]

DATA holds the hippocampus, abdomen and mouse cohorts and single/. With `--work`, the models are kept for later runs.
With `--timed-atlases N`, ANTs registers only so many atlases, and its time is scaled to all of them.
"""

import argparse
import filecmp
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from anatomark.geometry import Grid, Landmarks, Volume
from anatomark.io.dataset import open_dataset
from anatomark.io.images import write_volume
from anatomark.io.landmarks import write_landmarks

ATLASES = {"hippocampus": (15, 1.0), "mouse": (5, 0.2), "abdomen": (8, 4.0)}  # how many, and at how many mm
FEWEST_TIMED = 60  # further scans, as the start of a command varies by the time of several
SHORT = ("--effort", 0.1)
# A child inherits its parent's peak memory, so a small go-between starts each command.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "use = resource.getrusage(resource.RUSAGE_CHILDREN); print(use.ru_utime + use.ru_stime, use.ru_maxrss)"
)


@dataclass
class Cost:
    wall: float
    cpu: float
    gigabytes: float

    def __str__(self):
        return f"{self.wall:.2f} s ({self.cpu:.1f} CPU s), {self.gigabytes:.2f} GB"


def run(*arguments, **environment):
    command = [sys.executable, "-c", MEASURE, sys.executable, "-m", "anatomark", *map(str, arguments)]
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        sys.exit(done.stderr)
    cpu, kilobytes = map(float, done.stdout.split())
    return Cost(time.perf_counter() - start, cpu, kilobytes / 2**20)


def row(what, *figures):
    print(f"| {what} | {'; '.join(map(str, figures))} |", flush=True)


class Benchmark:
    def __init__(self, data, work, timed_atlases):
        self.data, self.work, self.timed_atlases = data, work, timed_atlases

    def fresh(self):
        return Path(tempfile.mkdtemp(dir=self.work))

    def model(self, cohort):
        path = self.work / f"{cohort}.anatomark"
        if not path.exists():
            row(f"train, {cohort}", run("train", self.data / cohort / "train", "-o", path))
        return path

    def predicting(self, cohort, scans, *options, **environment):
        return run("predict", self.model(cohort), scans, "-o", self.fresh(), *options, **environment)

    def repeated(self, cohort, count):
        """A folder of `count` links to the cohort's test scans."""
        folder, scans = self.fresh(), sorted((self.data / cohort / "test/images").iterdir())
        for n in range(count):
            (folder / f"scan_{n}.nii.gz").symlink_to(scans[n % len(scans)].resolve())
        return folder

    def train(self):
        for cohort in ATLASES:
            self.model(cohort)

    def predict(self):
        script = Path(__file__).with_name("multi_atlas.py")
        for cohort, (atlases, step) in ATLASES.items():
            timed = min(self.timed_atlases or atlases, atlases)
            command = [sys.executable, script, self.data / cohort, str(timed), str(step)]
            peer = float(subprocess.check_output(command)) * atlases / timed
            count = len(list((self.data / cohort / "test/images").iterdir()))
            count *= -(-FEWEST_TIMED // count)
            # The first run may compile.
            _, one, more = (self.predicting(cohort, self.repeated(cohort, n), "--jobs", 1) for n in (1, 1, count + 1))
            each = (more.cpu - one.cpu) / count
            row(
                f"predict, each further {cohort} scan",
                f"{each:.3f} CPU s",
                f"multi-atlas {peer:.1f} CPU s, from {timed} of {atlases} atlases",
                f"{peer / each:.0f} times",
            )

    def series(self):
        folder = self.fresh()
        with tarfile.open(self.data / "single/liver_dicom.tar.xz") as archive:
            archive.extractall(folder / "series", filter="data")
        row("predict, 512 x 512 x 109 DICOM", self.predicting("abdomen", folder / "series"))

    def large(self):
        folder = self.fresh()
        # A whole-trunk scan, with each voxel repeated to make it 512 x 512 x 1000.
        scans = [case.read_image() for case in open_dataset(self.data / "abdomen/test").cases]
        scan = max(scans, key=lambda scan: scan.grid.shape[2] * scan.grid.spacing[2])
        shape = (512, 512, 1000)
        array = scan.array[np.ix_(*(np.arange(n) * old // n for n, old in zip(shape, scan.grid.shape, strict=True)))]
        array += np.random.default_rng(0).integers(-20, 20, shape, array.dtype)
        grid = Grid.from_axes(shape, scan.grid.axes * scan.grid.shape / shape, scan.grid.index_to_world[:3, 3])
        write_volume(Volume(array, grid), folder / "large.nii.gz")
        row("predict, 512 x 512 x 1000", self.predicting("abdomen", folder / "large.nii.gz"))
        for count in (100, 1000):
            row(
                f"predict, {count} hippocampus scans",
                self.predicting("hippocampus", self.repeated("hippocampus", count)),
            )

    def start(self):
        row("--help", run("--help"))
        scan, cache = self.repeated("hippocampus", 1), str(self.fresh())
        first, second = (self.predicting("hippocampus", scan, NUMBA_CACHE_DIR=cache) for _ in range(2))
        row("compiling for predict", f"{first.wall - second.wall:.1f} s")

    def scale(self):
        source, larger = open_dataset(self.data / "abdomen/train"), self.fresh()
        for case in source.cases:
            image = case.read_image()
            for copy in range(10):
                name = f"{case.name}_{copy}"
                noise = np.random.default_rng(copy).integers(-3, 4, image.array.shape[::-1], np.int16).T
                write_volume(Volume(image.array + noise, image.grid), larger / f"images/{name}.nii")
                for kind, path in (("labels", case.labels_path), ("landmarks", case.landmarks_path)):
                    (larger / kind).mkdir(exist_ok=True)
                    (larger / kind / path.name.replace(case.name, name)).symlink_to(path)
        for what, folder in (("21", self.data / "abdomen/train"), ("210", larger)):
            row(f"train at effort 0.1, {what} abdomen scans", run("train", folder, "-o", self.fresh() / "m", *SHORT))
        shutil.rmtree(larger)
        denser = self.fresh()
        (denser / "images").symlink_to((self.data / "mouse/train/images").resolve())
        for case in open_dataset(self.data / "mouse/train").cases:
            weights = np.random.default_rng(0).dirichlet(np.full(len(case.landmarks), 0.03), 200)
            points = {f"p{n}": point for n, point in enumerate(weights @ case.landmarks.positions)}
            write_landmarks(Landmarks.from_dict(points), denser / f"landmarks/{case.name}.mrk.json")
        for what, folder in (("45", self.data / "mouse/train"), ("200", denser)):
            row(f"train at effort 0.1, {what} mouse landmarks", run("train", folder, "-o", self.fresh() / "m", *SHORT))

    def cores(self):
        def compare(what, arguments, result):
            outs = [self.fresh() / "out" for _ in range(2)]
            one, two = (run(*arguments, "-o", out, "--jobs", jobs) for jobs, out in enumerate(outs, 1))
            same = filecmp.cmp(*(out / result for out in outs), shallow=False)
            row(
                f"two cores against one, {what}",
                f"{one.wall / two.wall:.2f} times",
                "the same result" if same else "ANOTHER RESULT",
            )

        for cohort in ATLASES:
            compare(f"train at effort 0.25, {cohort}", ("train", self.data / cohort / "train", "--effort", 0.25), "")
        compare(
            "predict 150 scans",
            ("predict", self.model("hippocampus"), self.repeated("hippocampus", 150)),
            "structures.csv",
        )

    def others(self):
        for cohort in ("hippocampus", "abdomen"):
            train, test, out = self.data / cohort / "train", self.data / cohort / "test", self.fresh()
            run("predict", self.model(cohort), test / "images", "-o", out)
            row(f"check, {cohort}", run("check", train))
            row(f"evaluate with its report, {cohort}", run("evaluate", test, out, "-o", self.fresh()))
            row(f"shapes, {cohort}", run("shapes", train, "-o", self.fresh()))
        row(
            "crossval, 3 folds at effort 0.1, hippocampus",
            run("crossval", self.data / "hippocampus/train", "-o", self.fresh(), "--folds", 3, *SHORT),
        )


if __name__ == "__main__":
    sections = ["train", "predict", "series", "large", "start", "scale", "cores", "others"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    parser.add_argument("--work", type=Path)
    parser.add_argument("--timed-atlases", type=int)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(arguments.data, arguments.work or Path(scratch), arguments.timed_atlases)
        benchmark.work.mkdir(exist_ok=True)
        for section in arguments.only:
            getattr(benchmark, section)()
