"""The docs' code, commands and links, the examples, and the docstrings' examples."""

import doctest
import importlib
import inspect
import pkgutil
import re
import runpy
import shlex
import shutil
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import anatomark
import anatomark.api
import anatomark.cli.demo
import anatomark.cli.training
from anatomark.api import run_training
from anatomark.cli.parser import build_parser
from anatomark.cli.synthetic import synthetic_case, write_cohort
from anatomark.evaluation import crossval, evaluate
from anatomark.runtime.registry import REGISTRY

ROOT = Path(__file__).resolve().parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
QUICK = {"effort": 0.03, "vertices": 200}


def blocks(page, language):
    return [code for kind, code in FENCED.findall(page.read_text("utf-8")) if kind == language]


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=[page.name for page in pages])


@pytest.fixture
def spared_trainings(training, monkeypatch):
    """The data of each training, which is spared by handing back the ready model once its options are seen to exist."""
    given = []

    def record(data, **options):
        inspect.signature(run_training).bind(data, **options)
        given.append(data)
        return training

    for module in (anatomark.api, anatomark.cli.training, crossval):
        monkeypatch.setattr(module, "run_training", record)
    return given


@pytest.fixture
def demo_folder(cohort, model_path, tmp_path, monkeypatch):
    """A small likeness of what `anatomark demo` writes, as the working folder."""
    shutil.copytree(cohort, tmp_path / "train")
    shutil.copy(model_path, tmp_path / "synthetic.anatomark")
    write_cohort(tmp_path / "test", 2, first=16, side=32)
    monkeypatch.chdir(tmp_path)


@each_page([page for page in PAGES if blocks(page, "python")])
def test_python_blocks_run(page, demo_folder, spared_trainings):
    names = {}
    for code in blocks(page, "python"):
        exec(compile(code, page.name, "exec"), names)


def test_tutorial(run, spared_trainings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(anatomark.cli.demo, "write_cohort", partial(write_cohort, side=32))
    page, printed = ROOT / "docs/tutorial.md", ""

    for line in "".join(blocks(page, "sh")).splitlines():
        program, *words = shlex.split(line)
        if program != "anatomark":
            subprocess.run([program, *words], check=True)
            continue
        result = run(*words, "--jobs", 1)
        assert result.code == 0, (line, result.err)
        printed += result.out

    assert next(text for text in blocks(page, "text") if text.startswith("Ready")) in printed
    for report in re.findall(r"`([\w./-]+\.(?:html|csv))`", prose(page)):
        assert report == "cases.csv" or Path(report).is_file()
    assert [len(data.cases) for data in spared_trainings] == [16, 16, 17, 11, 11, 12]
    assert evaluate("data", "validation").summary["dice"] > 0.8


@each_page([page for page in PAGES if "\nanatomark " in "\n" + "".join(blocks(page, "sh"))])
def test_commands_on_other_data_parse(page):
    lines = [shlex.split(line, comments=True) for line in "".join(blocks(page, "sh")).splitlines()]
    for words in lines:
        if words[:1] == ["anatomark"]:
            assert build_parser().parse_args(words[1:]).run[1] == words[1]


@pytest.fixture
def example(demo_folder, monkeypatch):
    """Runs a program of examples/, and returns the model that it saved. Its parts are forgotten afterwards."""
    monkeypatch.setattr(anatomark.api, "run_training", lambda data, **more: run_training(data, **more | QUICK))
    known = set(REGISTRY)

    def run(name):
        runpy.run_path(str(ROOT / "examples" / name))["main"]("train", "test/images/synthetic_16.nii.gz", "own")
        return anatomark.load("own")

    yield run
    for name in set(REGISTRY) - known:
        del REGISTRY[name]


def test_own_detector(example):
    model = example("own_detector.py")
    assert type(model.pipeline.landmarks.detector).__name__ == "PatchDetector"
    image, _, truth = synthetic_case(16, side=32)
    candidates = model.predict(image).candidates
    for name in ("apex", "tip", "bead"):
        assert np.linalg.norm(candidates[name].positions[0] - truth[name]) < 2 * model.voxel


def test_own_cost(example):
    model = example("own_cost.py")
    for structure in model.pipeline.labeller.structures:
        assert structure.region is None and {type(cost).__name__ for cost in structure.costs} == {"MeanProfileCost"}
    image, truth, _ = synthetic_case(16, side=32)
    found, wanted = model.predict(image).labels.array == 1, truth.array == 1
    assert 2 * (found & wanted).sum() / (found.sum() + wanted.sum()) > 0.9


@pytest.mark.parametrize(
    "module",
    [
        ".".join(path.relative_to(ROOT / "src").with_suffix("").parts)
        for path in sorted(ROOT.glob("src/**/*.py"))
        if ">>> " in path.read_text("utf-8")
    ],
)
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert attempted and not failed


@each_page(PAGES)
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def anchors(page):
    titles = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@each_page([ROOT / "docs" / name for name in ("methods.md", "architecture.md", "dictionary-cost.md")])
def test_named_code_exists(page):
    names = re.findall(
        r"`((?:geometry|labelling|landmarks|learning|model|shapes|sparse|training)\.[\w.]+)`", prose(page)
    )
    assert names
    for name in names:
        pkgutil.resolve_name(f"anatomark.{name}")
