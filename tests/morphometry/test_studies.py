import numpy as np
import pytest
from result_files import rows
from scipy.interpolate import RBFInterpolator
from scipy.spatial.distance import pdist
from studies import NAMES, broken, constellations, egg, posed, varied, write_study

from anatomark import AnatomarkError
from anatomark.geometry import Landmarks, Mesh
from anatomark.io.landmarks import read_cohort, read_landmarks, write_landmarks
from anatomark.io.meshes import read_mesh, write_mesh
from anatomark.morphometry import analyse_shapes, load_shape_model

EGG = egg()
ILL = np.arange(20) % 2


def column(path, title):
    return np.array([float(row[title] or "nan") for row in rows(path)])


@pytest.fixture(scope="module")
def skulls(tmp_path_factory):
    """Landmarks alone. The ill have p5 moved, c03 is of the other side, c04 lacks p1, and c07 has p9 misplaced."""
    shapes = constellations(20, noise=0.1)
    shapes[:, 5, 0] += 5 * ILL
    shapes[3] *= [1, -1, 1]
    shapes[7, 9] += 8
    truth = posed(shapes)
    given = truth.copy()
    given[4, 1] = np.nan
    states = [["Well", "ill", "well ", "ILL"][n % 4] for n in range(20)]
    ages = ["NA", *(f"{-3.5 + n * 7 % 19}".replace(".", ",") for n in range(19))]
    data = write_study(tmp_path_factory.mktemp("skulls"), given, State=states, age=ages, dose=["high", *range(19)])
    out = tmp_path_factory.mktemp("out")
    return data, out, truth, analyse_shapes(data, out, compare=["state", "age"], adjust="size")


def test_landmarks_alone_get_their_sides_estimates_and_outliers(skulls):
    _, out, truth, analysis = skulls
    marked = {t: np.flatnonzero(column(out / "coefficients.csv", t)).tolist() for t in ("mirrored", "estimated_points")}
    assert marked == {"mirrored": [3], "estimated_points": [4]}
    assert list(analysis.outliers["landmarks"]) == ["c07"] and "p9" in analysis.outliers["landmarks"]["c07"]
    assert any("'c03'" in line and "mirrored" in line for line in analysis.warnings)
    assert read_landmarks(out / "landmarks/c03.mrk.json").positions == pytest.approx(truth[3])
    assert read_landmarks(out / "landmarks/c04.mrk.json")["p1"] == pytest.approx(truth[4, 1], abs=0.6)
    sizes = [np.sqrt(np.sum(pdist(shape) ** 2) / 12) for shape in truth]
    assert column(out / "specimens.csv", "landmarks_centroid_size_mm") == pytest.approx(sizes, rel=0.005)
    assert rows(out / "specimens.csv")[1]["age"] == "-3.5"


def test_a_group_and_a_quantity_are_tested(skulls):
    _, out, _, analysis = skulls
    state, age = rows(out / "tests.csv")
    assert (state["structure"], state["term"], state["adjusted_for"], state["df"]) == (
        "landmarks",
        "state",
        "size",
        "1",
    )
    assert float(state["p"]) < 0.01 and float(age["p"]) > 0.05 and age["cases"] == "19"
    assert any("no age for the case 'c00'" in line for line in analysis.warnings)
    folder = out / "comparisons/landmarks/state"
    assert column(folder / "differences.csv", "f").argmax() == 5
    ill, well = (read_landmarks(path) for path in sorted(folder.glob("mean_*")))
    gaps = np.linalg.norm(ill.positions - well.positions, axis=1)
    assert gaps == pytest.approx(column(folder / "differences.csv", "difference_mm"), abs=1e-5) and 3 < gaps[5] < 5


def test_exports_hold_one_row_a_specimen(skulls):
    folder, shapes = skulls[1] / "exports/landmarks", skulls[3].shapes["landmarks"]
    table = np.loadtxt(folder / "procrustes.csv", delimiter=",", skiprows=1, usecols=range(1, 37))
    scores = np.loadtxt(folder / "components.csv", delimiter=",", skiprows=1, usecols=range(1, 20))
    assert np.linalg.norm(table.mean(axis=0)) == pytest.approx(1) and pdist(scores) == pytest.approx(pdist(table))
    cohort = read_cohort(folder / "coordinates.tps")
    assert np.array([own.positions for own in cohort.values()]) == pytest.approx(shapes.prepared, abs=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"compare": "sex"}, "no column 'sex'; choose from 'size', 'State'"),
        ({"compare": "dose"}, "holds numbers, and also 'high'"),
        ({"adjust": "age"}, "give --compare too"),
        ({"together": []}, "two or more"),
        ({"model": "."}, "holds no shape model"),
    ],
)
def test_wrong_requests_are_refused_before_anything_is_written(skulls, tmp_path, options, message):
    with pytest.raises(AnatomarkError, match=message):
        analyse_shapes(skulls[0], tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_no_input_is_overwritten(skulls, tmp_path):
    data, out = skulls[:2]
    write_landmarks(Landmarks.from_dict({"mine": (1, 2, 3)}), tmp_path / "landmarks/c00.mrk.json")
    for source, target, model in [(data, data, None), (out, out, None), (data, out, out), (data, tmp_path, None)]:
        with pytest.raises(AnatomarkError, match="it holds"):
            analyse_shapes(source, target, model=model, overwrite=True)


def test_repeated_scans_count_once_and_groups_may_be_compared(tmp_path):
    people, states = np.arange(20) // 2, np.arange(20) // 10
    data = write_study(tmp_path / "a", constellations(20), group=people, state=states, visit=ILL)
    analyse_shapes(data, tmp_path / "one", compare=["state", "visit"])
    found = [(row["subjects"], row["tested"], row["residual_df"]) for row in rows(tmp_path / "one/tests.csv")]
    assert found == [("10", "between subjects", "8"), ("10", "within subjects", "9")]
    data = write_study(tmp_path / "dropouts", constellations(20), group=np.r_[people[:16], 20:24], visit=ILL)
    assert analyse_shapes(data, tmp_path / "two", compare="visit").warnings[-1].endswith("with one scan (4)")
    assert rows(tmp_path / "two/tests.csv")[0]["cases"] == "16"
    for name, columns, subjects in [("b", {}, "20"), ("c", {"Patient": people}, "10")]:
        data = write_study(tmp_path / name, constellations(20), group=states, **columns)
        analyse_shapes(data, tmp_path / f"{name}-out", compare="group")
        assert rows(tmp_path / f"{name}-out/tests.csv")[0]["subjects"] == subjects


def test_unread_files_are_named_and_placeholders_refused(tmp_path):
    shapes = constellations(4)
    (write_study(tmp_path / "data", shapes) / "landmarks.tps").touch()
    assert any("not read" in warning for warning in analyse_shapes(tmp_path / "data", tmp_path / "out").warnings)
    shapes[0, :2] = 0
    with pytest.raises(AnatomarkError, match="like placeholders"):
        analyse_shapes(write_study(tmp_path / "zeros", shapes), tmp_path / "none")


def test_rejected_cases_are_left_out(tmp_path, run):
    data = write_study(tmp_path / "data", constellations(6))
    (data / "review.csv").write_text("case,decision\nc01,rejected\nc02,accepted\n")
    done = run("shapes", data, "-o", tmp_path / "out")
    assert done.code == 0 and "rejects the case 'c01'" in done.err
    assert [row["case"] for row in rows(tmp_path / "out/specimens.csv")] == ["c00", "c02", "c03", "c04", "c05"]


def test_an_earlier_model_gives_its_own_cases_their_coefficients_and_completes_new_ones(skulls, tmp_path):
    data, out, _, analysis = skulls
    again = analyse_shapes(data, tmp_path / "again", model=out).shapes["landmarks"]
    for case in ("c00", "c03"):
        assert again.coefficients[case] == pytest.approx(analysis.shapes["landmarks"].coefficients[case], abs=1e-3)
    truth = posed(constellations(1, seed=3) * [-1, 1, 1])
    partial = np.where(np.arange(12)[:, None] < 3, np.nan, truth)
    new = analyse_shapes(write_study(tmp_path / "new", partial), tmp_path / "out", model=out).shapes["landmarks"]
    assert new.mirrored.tolist() == [True] and new.points == pytest.approx(truth, abs=1)


def test_a_loaded_model_draws_samples_and_is_conditioned(skulls):
    model = load_shape_model(skulls[1])
    drawn = np.array([mesh.vertices for mesh in model.sample(4000, seed=0)]).reshape(4000, -1)
    basis = model.modes.reshape(len(model.modes), -1) * model.deviations[:, None]
    prior, given = basis.T @ basis, np.arange(6)
    assert np.cov(drawn.T) == pytest.approx(prior, abs=0.06 * prior.max())

    gain = prior[:, given] @ np.linalg.inv(prior[np.ix_(given, given)] + 0.2**2 * np.eye(6))
    targets, mean = drawn[0].reshape(-1, 3), model.mean.vertices.ravel()
    posterior = model.condition({"p0": targets[0], 1: targets[1]}, noise=0.2, align=False)
    basis = posterior.modes.reshape(len(model.modes), -1) * posterior.deviations[:, None]
    assert posterior.mean.vertices.ravel() == pytest.approx(mean + gain @ (drawn[0] - mean)[given], abs=1e-4)
    assert basis.T @ basis == pytest.approx(prior - gain @ prior[given], abs=1e-4)

    moved = posed(targets[None])[0]
    for mesh in model.condition(dict(zip(NAMES[:5], moved, strict=False)), noise=0.001).sample(3, seed=0):
        assert mesh.vertices[:5] == pytest.approx(moved[:5], abs=0.02)
    with pytest.raises(AnatomarkError, match="three points"):
        model.condition({"p0": moved[0]})


@pytest.fixture(scope="module")
def eggs(tmp_path_factory):
    """Two structures of corresponding meshes. In the ill, the yolk lies further from the egg."""
    data, whole = tmp_path_factory.mktemp("eggs"), varied(EGG.vertices, 20)
    yolks = 0.5 * varied(EGG.vertices, 20, seed=1) + (20 + 3 * ILL[:, None, None]) * np.array([1, 0, 0])
    both = posed(np.hstack([whole, yolks]))
    write_study(data, both[:, :150], EGG.faces, ill=ILL)
    write_study(data, both[:, 150:], EGG.faces, "yolk")
    out = tmp_path_factory.mktemp("out")
    return data, out, both, analyse_shapes(data, out, together=[], compare="ill")


def test_structures_together_show_what_each_alone_does_not(eggs):
    found = {row["structure"]: float(row["p"]) for row in rows(eggs[1] / "tests.csv")}
    assert found["together"] < 0.001 and min(found["egg"], found["yolk"]) > 0.05
    assert list(eggs[3].structures) == ["egg", "yolk"]
    assert read_mesh(eggs[1] / "models/together/mean.ply").vertices.shape == (300, 3)


def test_size_is_a_difference_only_when_kept(tmp_path):
    shapes = posed(constellations(20) * (1 + 0.2 * ILL[:, None, None]), scaled=False)
    data = write_study(tmp_path / "data", shapes, ill=ILL)
    for keep in (False, True):
        analysis = analyse_shapes(data, tmp_path / str(keep), compare="ill", keep_size=keep)
        assert (analysis.shapes["landmarks"].comparisons["ill"].test.p < 0.05) == keep
        assert load_shape_model(tmp_path / str(keep)).keeps_size == keep


def test_a_plain_folder_of_meshes_of_both_sides_is_taken(tmp_path):
    shapes = posed(varied(EGG.vertices, 6))
    for n, points in enumerate(shapes):
        mesh = Mesh(points * [-1, 1, 1], EGG.faces[:, ::-1]) if n == 0 else Mesh(points, EGG.faces)
        write_mesh(mesh, tmp_path / f"data/{n}{['.ply', '.vtk'][n % 2]}")
    found = analyse_shapes(tmp_path / "data", tmp_path / "out").structures["surface"]
    assert found.mirrored.tolist() == [True] + [False] * 5 and found.model.mean.volume > 0
    volumes = [Mesh(points, EGG.faces).volume for points in shapes]
    assert column(tmp_path / "out/coefficients.csv", "volume_mm3") == pytest.approx(volumes, rel=1e-4)


def test_points_on_the_mean_are_carried_and_measured(eggs, tmp_path, run):
    data, out, both, _ = eggs
    mean, yolk = (read_mesh(out / f"models/{name}/mean.ply").vertices for name in ("egg", "yolk"))
    placed = {"top": mean[149], "side": mean[EGG.faces[9]].mean(axis=0), "end": yolk[70], "egg: centre": np.zeros(3)}
    write_landmarks(Landmarks.from_dict(placed), tmp_path / "points.fcsv")
    (tmp_path / "measures.csv").write_text("name,kind,a,b\nspan,distance,top,end\n")
    files = ["--points", tmp_path / "points.fcsv", "--measure", tmp_path / "measures.csv"]
    assert run("shapes", data, "-o", tmp_path / "out", *files).code == 0
    carried = np.array([own.positions for own in read_cohort(tmp_path / "out/points.csv").values()])
    expected = np.stack([both[:, 149], both[:, EGG.faces[9]].mean(axis=1), both[:, 220]], axis=1)
    assert carried[:, :3] == pytest.approx(expected, abs=1e-3)
    warped = [RBFInterpolator(mean, own[:150], kernel="linear", degree=1)([[0, 0, 0]])[0] for own in both]
    assert carried[:, 3] == pytest.approx(np.array(warped), abs=1e-3)
    spans = np.linalg.norm(both[:, 149] - both[:, 220], axis=1)
    for table in ("measurements.csv", "specimens.csv"):
        assert column(tmp_path / "out" / table, "span") == pytest.approx(spans, abs=1e-3)
    for name, position, message in [("centre", (0, 0, 0), "not clearly on one"), ("egg: far", (90, 0, 0), "mm from")]:
        write_landmarks(Landmarks.from_dict({name: position}), tmp_path / "points.fcsv")
        assert message in run("shapes", data, "-o", tmp_path / "refused", *files[:2]).err


def test_curves_of_a_tps_file_slide_here_and_under_the_model(tmp_path):
    rng, fixed, lines = np.random.default_rng(0), constellations(1)[0], []
    for case in range(6):
        angles = 0.3 * (np.arange(9) + np.r_[0, rng.uniform(-0.3, 0.3, 7), 0])
        ridge = np.column_stack([9 * np.cos(angles), 7 * np.sin(angles), angles])
        points = [" ".join(map(str, p)) for p in posed(np.vstack([fixed, ridge])[None], seed=case)[0]]
        lines += ["LM3=12", *points[:12], "CURVES=1", "POINTS=9", *points[12:], f"ID=s{case}"]
    (tmp_path / "skulls.tps").write_text("\n".join(lines))

    def distance(out, **options):
        analysis = analyse_shapes(tmp_path / "skulls.tps", tmp_path / out, frame="LPS", unit="mm", **options)
        return analysis.shapes["landmarks"].distances.mean()

    unslid = distance("unslid", slide=False)
    assert distance("slid") < 0.1 * unslid and distance("again", model=tmp_path / "slid") < 0.1 * unslid
    assert rows(tmp_path / "slid/exports/landmarks/sliders.csv")[0] == {"before": "13", "slide": "14", "after": "15"}


@pytest.mark.parametrize("side", [1, -1])
def test_a_fragment_in_any_pose_is_completed(side, tmp_path):
    whole = egg(900)
    write_study(tmp_path / "data", varied(whole.vertices, 15, noise=0), whole.faces)
    analyse_shapes(tmp_path / "data", tmp_path / "model")
    truth = posed(varied(whole.vertices, 1, seed=4, noise=0) * [side, 1, 1], scaled=False)[0]
    kept = whole.vertices[:, 0] < 5
    write_mesh(broken(Mesh(truth, whole.faces[:, ::side]), kept), tmp_path / "new/meshes/broken/egg.stl")
    new = analyse_shapes(tmp_path / "new", tmp_path / "out", model=tmp_path / "model").structures["egg"]
    assert new.mirrored.tolist() == [side < 0] and np.mean(new.estimated[0] != kept) > 0.9
    errors = np.linalg.norm(read_mesh(tmp_path / "out/meshes/broken/egg.ply").vertices - truth, axis=1)
    assert errors[kept].mean() < 1 and errors[~kept].mean() < 1.5


def test_open_surfaces_that_do_not_correspond_are_refused(tmp_path):
    for n in range(3):
        write_mesh(broken(EGG, EGG.vertices[:, 0] < 2 * n), tmp_path / f"data/{n}.ply")
    with pytest.raises(AnatomarkError, match=r"0\.ply: it is an open surface"):
        analyse_shapes(tmp_path / "data", tmp_path / "out")
