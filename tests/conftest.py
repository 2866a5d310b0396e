from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of real scans and files, which is not part of the project."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("../shared is not there")
    return folder


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """A tiny synthetic data set, with two structures and four landmarks. Copy it before changing it."""
    from anatomark.cli.synthetic import write_cohort

    return write_cohort(tmp_path_factory.mktemp("cohort"), 8, side=32)


@pytest.fixture(scope="session")
def training(cohort):
    """One quick training on `cohort`."""
    from anatomark import run_training

    return run_training(cohort, effort=0.1, vertices=200)


@pytest.fixture(scope="session")
def model_path(training, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "synthetic.anatomark"
    training.model.save(path)
    return path


@pytest.fixture
def run(capsys):
    """Runs the command in this process, and returns its exit code and what it printed."""
    from anatomark.cli import main

    def run(*arguments):
        capsys.readouterr()
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(code=code, out=out, err=err)

    return run
