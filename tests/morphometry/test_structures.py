import shutil

import numpy as np
import pytest
from result_files import rows
from scipy.spatial.distance import cdist
from shapes import phantoms
from sklearn.decomposition import PCA

from anatomark import AnatomarkError
from anatomark.geometry import Grid, LabelMap
from anatomark.io.images import read_volume, write_volume
from anatomark.io.meshes import read_mesh
from anatomark.morphometry import analyse_shapes
from anatomark.morphometry.quality import model_quality

LENGTHS = [8.0, 9.0, 10.0, 11.0, 12.5]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Labels alone: ellipsoids that differ in length, and a second structure in one case."""
    folder, grid = tmp_path_factory.mktemp("labels"), Grid.from_axes((32, 26, 16), np.eye(3), np.array([-16, -9, -8]))
    for n, length in enumerate(LENGTHS):
        values = (np.linalg.norm(grid.points() / [length, 6, 5], axis=1) < 1).astype(np.uint8)
        values[np.linalg.norm(grid.points() - [0, 11, 0], axis=1) < 3.5] = 2 if n == 0 else 0
        write_volume(LabelMap(values.reshape(grid.shape), grid), folder / f"labels/={n}.nii.gz")
    (folder / "dataset.json").write_text('{"labels": {"background": 0, "a/b": 1, "rare": 2}}')
    return folder


@pytest.fixture(scope="module")
def results(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("shapes")
    return out, analyse_shapes(data, out, vertices=200)


def test_the_first_mode_is_what_varies(results):
    out, analysis = results
    table = [row for row in rows(out / "coefficients.csv") if row["structure"] == "a/b"]
    assert [row["case"] for row in table] == [f"'={n}" for n in range(5)]
    first = [float(row["mode_1"]) for row in table]
    assert abs(np.corrcoef(first, LENGTHS)[0, 1]) > 0.99
    assert np.std(first, ddof=1) == pytest.approx(1, abs=0.01)
    assert min(float(row["dice"]) for row in table) > 0.93
    assert [float(row["volume_mm3"]) for row in table] == pytest.approx(40 * np.pi * np.array(LENGTHS), rel=0.1)
    assert float(rows(out / "modes.csv")[1]["compactness"]) > 0.85
    assert all(float(row["volume_mm3"]) == pytest.approx(float(row["mask_volume_mm3"]), rel=0.03) for row in table)
    lacking, rare = analysis.warnings
    assert lacking.startswith("the shapes of rare leave out") and "=1" in lacking and lacking.endswith("mask is empty")
    assert rare == "rare is in fewer than 3 cases, so it has no modes; label it in more"


def test_the_files_hold_the_model_and_corresponding_meshes(results):
    out, _ = results
    model, meshes = np.load(out / "models/a%2Fb/model.npz"), [read_mesh(p) for p in out.glob("meshes/*/a%2Fb.ply")]
    assert len(meshes) == 5 and all(np.array_equal(mesh.faces, model["faces"]) for mesh in meshes)
    expected = model["mean"] + 2 * model["deviations"][0] * model["modes"][0]
    assert read_mesh(out / "models/a%2Fb/mode_1_plus.ply").vertices == pytest.approx(expected, abs=1e-4)


def test_quality_agrees_with_plain_pca():
    rng = np.random.default_rng(0)
    flat = rng.standard_normal((12, 5)) * [5, 3, 2, 1, 1] @ rng.standard_normal((5, 60))
    groups = np.arange(12) // 2
    quality = model_quality(flat.reshape(12, 20, 3), list(map(str, groups)), 3)
    for modes in (1, 2, 3):
        whole, errors = PCA(modes).fit(flat), []
        for group in range(6):
            part, left_out = PCA(modes).fit(flat[groups != group]), flat[groups == group]
            errors += list(np.linalg.norm(part.inverse_transform(part.transform(left_out)) - left_out, axis=1))
        drawn = whole.inverse_transform(rng.standard_normal((5000, modes)) * np.sqrt(whole.explained_variance_))
        assert quality.compactness[modes] == pytest.approx(whole.explained_variance_ratio_.sum())
        assert quality.generalisation[modes] == pytest.approx(np.mean(errors) / np.sqrt(20))
        assert quality.specificity[modes] == pytest.approx(
            cdist(drawn, flat).min(axis=1).mean() / np.sqrt(20), rel=0.05
        )


def test_earlier_results_and_inputs_are_kept(data, results):
    out, _ = results
    before = contents(out), contents(data)
    with pytest.raises(AnatomarkError, match="not empty"):
        analyse_shapes(data, out)
    for source, target in [(data, data), (data, data / "labels"), (out, out)]:
        with pytest.raises(AnatomarkError, match="holds the data"):
            analyse_shapes(source, target, overwrite=True)
    assert (contents(out), contents(data)) == before


def test_overwriting_leaves_no_mesh_of_the_earlier_template(data, results, tmp_path):
    out, fewer = shutil.copytree(results[0], tmp_path / "out"), shutil.copytree(data, tmp_path / "data")
    (out / "notes.txt").write_text("mine")
    (fewer / "labels/=0.nii.gz").unlink()
    analyse_shapes(fewer, out, vertices=100, overwrite=True)
    assert sorted(path.name for path in (out / "meshes").iterdir()) == ["=1", "=2", "=3", "=4"]
    assert [path.name for path in (out / "models").iterdir()] == ["a%2Fb"]
    assert (out / "notes.txt").read_text() == "mine"


def test_corresponding_meshes_are_taken_as_they_are(results, tmp_path):
    out, analysis = results
    again = analyse_shapes(out, tmp_path)
    assert again.structures["a/b"].model.deviations == pytest.approx(
        analysis.structures["a/b"].model.deviations, rel=1e-3
    )


def test_too_few_cases_are_refused_before_anything_is_written(data, tmp_path):
    (tmp_path / "data/labels").mkdir(parents=True)
    shutil.copy(data / "labels/=1.nii.gz", tmp_path / "data/labels")
    with pytest.raises(AnatomarkError, match="at least 3 cases"):
        analyse_shapes(tmp_path / "data", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("listed", "words"), [(True, "holds 255"), (False, "both label 1 and label 255")])
def test_one_structure_under_two_values_is_refused(data, tmp_path, listed, words):
    root = shutil.copytree(data, tmp_path / "data", ignore=shutil.ignore_patterns("=0.*", *["*.json"] * (not listed)))
    labels = read_volume(root / "labels/=1.nii.gz")
    write_volume(LabelMap(255 * labels.array, labels.grid), root / "labels/=1.nii.gz")
    with pytest.raises(AnatomarkError, match=words):
        analyse_shapes(root, tmp_path / "out")


def test_an_empty_mask_is_named(data, tmp_path):
    shutil.copytree(data, tmp_path / "data", ignore=shutil.ignore_patterns("=[01].*"))
    write_volume(LabelMap(np.zeros((4, 4, 4), np.uint8), Grid((4, 4, 4), np.eye(4))), tmp_path / "data/labels/void.nii")
    warnings = analyse_shapes(tmp_path / "data", tmp_path / "out", vertices=60).warnings
    assert "void: its labels are empty, so its shapes are left out" in warnings


def test_the_other_side_is_mirrored_and_a_new_cut_mask_is_fitted_to_the_model(tmp_path):
    masks = [phantoms.subject(number, {1: phantoms.bone}).labels for number in range(4)]
    masks[2] = LabelMap(masks[2].array[::-1], masks[2].grid)
    for number, mask in enumerate(masks):
        write_volume(mask, tmp_path / f"data/labels/{number}.nii")
    write_volume(masks[2].cropped(np.s_[:, :, 16:]), tmp_path / "new/labels/cut.nii")
    analyse_shapes(tmp_path / "data", tmp_path / "out", vertices=500)
    assert [row["mirrored"] for row in rows(tmp_path / "out/coefficients.csv")] == ["0", "0", "1", "0"]
    analyse_shapes(tmp_path / "new", tmp_path / "fitted", model=tmp_path / "out")
    (row,) = rows(tmp_path / "fitted/coefficients.csv")
    assert (row["mirrored"], row["cut"]) == ("1", "1") and 50 < int(row["estimated_points"]) < 300
    whole, cut = (read_mesh(next(tmp_path.glob(f"{folder}/*"))) for folder in ("out/meshes/2", "fitted/meshes/cut"))
    assert np.array_equal(cut.faces, whole.faces) and cut.volume > 0
    seen = masks[2].grid.cropped(np.s_[:, :, 16:]).contains(cut.vertices)
    assert np.linalg.norm(cut.vertices - whole.vertices, axis=1)[seen].mean() < 2
