"""The commands and their options."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

_FORMATS = ("fcsv", "csv", "tps", "stl", "vtk", "seg.nrrd", "dicom-seg", "rtstruct")
_DATA = "a folder with images/ and labels/ or landmarks/, or an nnU-Net, Decathlon, BIDS or PACS data set"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}; see `{self.prog} --help`\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print("anatomark", version("anatomark"))
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    """Each command sets `run` to the module and the function that carry it out."""
    parser = _Parser(
        prog="anatomark",
        description="Learn 3D landmarks and corresponding meshes from tens of CT or MR scans, in minutes on a CPU.",
        epilog="Start with `anatomark demo`. Every command has its own --help.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module, describe in [
        ("demo", _demo),
        ("data", _check),
        ("training", _train),
        ("predicting", _predict),
        ("scoring", _evaluate),
        ("scoring", _crossval),
        ("studying", _shapes),
        ("data", _convert),
    ]:
        name = describe.__name__.removeprefix("_")
        command = commands.add_parser(name, help=_PURPOSES[name], description=_PURPOSES[name], allow_abbrev=False)
        command.set_defaults(run=(module, name))
        describe(command)
    return parser


_PURPOSES = {
    "demo": "Make a synthetic cohort, train on it, predict and score.",
    "check": "List every problem in a data set, before training.",
    "train": "Learn a model from annotated scans.",
    "predict": "Find landmarks, masks and meshes in new scans.",
    "evaluate": "Score predictions against the truth.",
    "crossval": "Estimate the accuracy by cross-validation.",
    "shapes": "Model, measure and compare the shapes of landmarks, labels or meshes.",
    "convert": "Rewrite landmarks in another format.",
}


def _demo(command: argparse.ArgumentParser) -> None:
    _out(command, "DIR", "where everything goes (default: demo-output)", default=Path("demo-output"))
    command.add_argument("--effort", type=_above(0.0), default=0.2, metavar="X", help="as for train (default: 0.2)")
    _jobs(command)


def _check(command: argparse.ArgumentParser) -> None:
    command.add_argument("data", type=Path, metavar="DATA", help=_DATA)
    _jobs(command)
    _reading(command)


def _train(command: argparse.ArgumentParser) -> None:
    command.add_argument("data", type=Path, metavar="DATA", help=_DATA)
    _out(command, "MODEL", "the model file; the training report goes beside it", required=True)
    _overwrite(command, "replace an existing model")
    _jobs(command, "the pairwise registrations of --detector ensemble")
    _training(command)
    _reading(command)


def _predict(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", type=Path, metavar="MODEL", help="a file that train wrote")
    command.add_argument(
        "inputs", type=Path, nargs="+", metavar="INPUT", help="a scan, a folder of slices, or a folder of either"
    )
    _out(command, "OUT", "the folder of results; running again continues it", required=True)
    _overwrite(command, "replace corrected files and another model's results")
    _jobs(command, "the scans")
    _scan_choices(command)
    command.add_argument("--channel", type=_above(-1), metavar="N", help="for a model of one channel: which of several")
    command.add_argument(
        "--format",
        action="extend",
        type=lambda text: text.lower().split(","),
        default=[],
        help=f"also write these, separated by commas, to OUT/exports: {', '.join(_FORMATS)}",
    )
    command.add_argument("--candidates", action="store_true", help="write each landmark's ranked candidates")
    _measuring(command)


def _evaluate(command: argparse.ArgumentParser) -> None:
    command.add_argument("truth", type=Path, metavar="TRUTH", help="a folder with labels/, landmarks/ or both")
    command.add_argument("predicted", type=Path, metavar="PREDICTED", help="the same for the predictions")
    _out(command, "DIR", "write each case's scores and a report there")
    _scoring(command)
    _jobs(command)
    _reading(command)


def _crossval(command: argparse.ArgumentParser) -> None:
    command.add_argument("data", type=Path, metavar="DATA", help=_DATA)
    _out(command, "OUT", "the folder of predictions and scores; running again continues it", required=True)
    command.add_argument("--folds", type=_above(1), default=5, metavar="N", help="each group stays in one (default: 5)")
    _overwrite(command, "replace corrected files and the results of other data or settings")
    _scoring(command)
    _jobs(command, "the folds")
    _training(command)
    _reading(command)


def _shapes(command: argparse.ArgumentParser) -> None:
    command.add_argument("data", type=Path, metavar="DATA", help="landmarks, labels, meshes, predictions or a model")
    _out(command, "OUT", "the folder of meshes, tables and the report", required=True)
    add = command.add_argument
    add("--compare", action="append", default=[], metavar="COLUMN", help="test shape against this column of cases.csv")
    add("--adjust", action="extend", nargs="+", default=[], metavar="COLUMN", help="allow for these, such as size")
    add("--together", nargs="*", metavar="STRUCTURE", help="also analyse these as one shape (default: all structures)")
    add("--keep-size", action="store_true", help="align the shapes without scaling them")
    add("--no-sliding", dest="slide", action="store_false", help="leave semilandmarks where they were placed")
    add("--model", type=Path, metavar="EARLIER", help="fit the cases to this earlier OUT, and complete partial ones")
    _measuring(command)
    _vertices(command)
    _overwrite(command, "replace earlier results")
    _jobs(command)
    _reading(command, channel=False)


def _convert(command: argparse.ArgumentParser) -> None:
    command.add_argument("source", type=Path, metavar="IN", help="a landmark file, or a folder of them")
    command.add_argument(
        "out", type=Path, metavar="OUT", help="a .mrk.json, .fcsv, .csv, .tps or .nts file, or a folder"
    )
    command.add_argument(
        "--image", type=Path, metavar="SCAN", help="the scan, or folder of scans, that voxel indices index"
    )
    command.add_argument(
        "--format",
        choices=("mrk.json", "fcsv", "csv", "tps", "nts"),
        default="mrk.json",
        help="of the files in a folder OUT (default: mrk.json)",
    )
    _overwrite(command, "replace existing files")
    _reading(command, channel=False)


def _training(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("training")
    add = group.add_argument
    add("--detector", default="learned", metavar="NAME", help="for landmarks: learned (default), baseline or ensemble")
    add("--cost", default="learned", metavar="NAME", help="for boundaries: learned (default), pca, jdl or dictionary")
    add(
        "--refine",
        action=argparse.BooleanOptionalAction,
        help="the landmarks' refinement (default: on), and the masks' network (default: with the learned cost)",
    )
    _vertices(group)
    add("--modality", type=str.lower, choices=("ct", "mr"), help="how to normalise (default: told from the scans)")
    add("--effort", type=_above(0.0), default=1.0, metavar="X", help="scales the training time (default: 1)")
    add("--seed", type=_above(-1), default=0, metavar="N", help="the same seed gives the same model (default: 0)")
    add = command.add_argument_group("settings of --cost jdl (default: as published)").add_argument
    add("--box", type=_above(0), metavar="N", help="samples along each side of a box")
    add("--atoms", type=_above(0), metavar="N", help="atoms in each dictionary")
    add("--sparsity", type=_above(0), metavar="N", help="atoms in each code")
    add("--lambda", dest="weight", type=float, metavar="X", help="the weight between the two dictionaries, from 0 to 1")
    add("--positions", type=_above(0), metavar="N", help="places searched along each normal")


def _measuring(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--points", type=Path, metavar="FILE", help="landmarks placed on the mean shape, to carry to every case")
    add("--measure", type=Path, metavar="FILE", help="a table of distances and angles, like 'length,distance,tip,base'")


def _scoring(command: argparse.ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print the overall figures as JSON")
    command.add_argument(
        "--within",
        action="append",
        type=_above(0.0),
        metavar="MM",
        help="a distance for the landmarks' success rate; may be repeated (default: 0.3, 1, 2, 4, 10 and 20)",
    )


def _reading(command: argparse.ArgumentParser, channel: bool = True) -> None:
    group = command.add_argument_group("reading")
    add = group.add_argument
    if channel:
        add("--channel", help="take just this channel of a data set, by number or name (default: all)")
        _scan_choices(group)
    add("--frame", help="LPS, RAS or voxel, for landmark files that do not state theirs")
    add("--unit", help="mm, cm, m or um, likewise")


def _scan_choices(command: Any) -> None:
    command.add_argument(
        "--series", help="which DICOM series of a folder to take, by number, UID or part of its description"
    )
    command.add_argument(
        "--spacing", type=_spacing, metavar="MM", help="or X,Y,Z: the voxels of TIFF stacks that state none"
    )


def _spacing(text: str) -> tuple[float, ...]:
    lengths = tuple(map(_above(0.0), text.split(",")))
    if len(lengths) not in (1, 3):
        raise argparse.ArgumentTypeError(f"{text!r} is neither one length in mm nor three, as in 0.5,0.5,2")
    return lengths


def _out(command: argparse.ArgumentParser, name: str, text: str, **more: Any) -> None:
    command.add_argument("-o", "--out", type=Path, metavar=name, help=text, **more)


def _overwrite(command: argparse.ArgumentParser, text: str) -> None:
    command.add_argument("--overwrite", action="store_true", help=text)


def _vertices(command: Any) -> None:
    command.add_argument(
        "--vertices", type=_above(0), metavar="N", help="about how many a mesh has (default: by its size)"
    )


def _jobs(command: argparse.ArgumentParser, clustered: str | None = None) -> None:
    command.add_argument("-j", "--jobs", type=_above(0), metavar="N", help="cores to use (default: all)")
    if clustered:
        command.add_argument("--scheduler", metavar="ADDRESS", help=f"run {clustered} on this Dask cluster")


def _above(least: float) -> Callable[[str], float]:
    """Parses a number of the type of `least` that is greater than it."""
    rule = f"a whole number of at least {least + 1}" if isinstance(least, int) else f"a number above {least:g}"

    def parse(text: str) -> float:
        try:
            if least < (value := type(least)(text)) < math.inf:
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not {rule}")

    return parse
