"""The shapes command."""

from argparse import Namespace

from anatomark.cli import terminal
from anatomark.io.landmarks.files import landmark_suffix
from anatomark.io.meshes import MESH_SUFFIXES
from anatomark.morphometry import analyse_shapes
from anatomark.morphometry.model_files import read_models, write_models
from anatomark.morphometry.outputs import check_destination, clear_earlier
from anatomark.morphometry.tables import rows_of_tests
from anatomark.runtime.errors import AnatomarkError

_ANALYSING = ("compare", "adjust", "together", "keep_size", "model", "points", "measure", "vertices")


def shapes(options: Namespace) -> bool:
    data = options.data
    if data.is_file() and not landmark_suffix(data) and data.suffix.lower() not in MESH_SUFFIXES:
        return _export_trained(options)
    keywords = {name: getattr(options, name) for name in (*_ANALYSING, "slide", "frame", "unit", "jobs", "overwrite")}
    with terminal.progress() as show:
        show("Analysing the shapes", 0, 0)
        analysis = analyse_shapes(data, options.out, **keywords)
    for warning in analysis.warnings:
        terminal.warn(warning)
    for outliers in analysis.outliers.values():
        for case, reason in outliers.items():
            terminal.warn(f"{case}: {reason}")
    for row in rows_of_tests(analysis):
        terminal.say("{structure} by {term}: R2 {r2:.3f}, p {p:.4f} ({subjects} subjects, {tested})".format_map(row))
    terminal.say(f"Wrote the shapes, their models, the tables and a report to {options.out}")
    return False


def _export_trained(options: Namespace) -> bool:
    models = read_models(options.data)
    if any(getattr(options, name) for name in _ANALYSING):
        raise AnatomarkError("a model has no cases to analyse", "give a folder of its predictions", file=options.data)
    check_destination(options.out, None, options.data, options.overwrite)
    clear_earlier(options.out)
    write_models(models, options.out)
    terminal.say(f"Wrote the model's mean shapes and modes to {options.out / 'models'}")
    return False
