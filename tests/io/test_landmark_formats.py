import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from landmark_files import assert_same

from anatomark.geometry import Curve, Grid, Landmarks, Status, Volume
from anatomark.io import limits
from anatomark.io.images import read_grid, write_volume
from anatomark.io.landmarks import convert, read_cohort, read_landmarks, write_cohort, write_landmarks
from anatomark.io.landmarks.matching import match_names
from anatomark.runtime.errors import AnatomarkError

PRESENT, MISSING, UNANNOTATED = Status
GRID = Grid.from_axes((10, 20, 30), np.diag([1.0, 2.0, 3.0]), np.array([100.0, 0, 0]))
PAIR = Landmarks.from_dict({"tip": (1.5, -2, 3), "base": (4, 5.25, 6)})
ALL_THREE = Landmarks(("tip", "far", "unseen"), np.array([[1.5, -2, 3]] * 3), tuple(Status))
FCSV = "# Markups fiducial file version = 5.2\n# CoordinateSystem = RAS\n"
MPS_POINT = "<point><id>0</id><x>1</x><y>2</y><z>3</z></point>"
MPS_TURN = 'm_0_0="0" m_0_1="-1" m_0_2="0" m_1_0="1" m_1_1="0" m_1_2="0" m_2_0="0" m_2_1="0" m_2_2="2"'
FOREIGN = {
    "a.tag": ('MNI Tag Point File\nVolumes = 1;\n% a note\nPoints = 1 2 3 "a; %b";', (-1, -2, 3)),
    "old.mps": (f"<point_set_file><point_set>{MPS_POINT}</point_set></point_set_file>", (1, 2, 3)),
    "turned.mps": (
        f'<point_set_file><point_set><time_series><Geometry3D><IndexToWorld {MPS_TURN}/><Offset x="10" y="0" z="0"/>'
        f"</Geometry3D>{MPS_POINT}</time_series></point_set></point_set_file>",
        (8, 1, 6),
    ),
    "point.txt": ("point\n1\n1 2 3\n", (1, 2, 3)),
    "index.txt": ("index\n1\n1 2 3\n", (101, 4, 9)),
    "outputpoints.txt": ("Point\t0\t; InputPoint = [ 7 8 9 ]\t; OutputPoint = [ 1 2 3 ]\t; Deformation", (1, 2, 3)),
    "verse.json": ('[{"direction": ["P", "I", "R"]}, {"label": 20, "X": 1, "Y": 2, "Z": 3}]', (106, 2, 81)),
    "slicer3.fcsv": ("# Fiducial List file a.fcsv\n# columns = label,x,y,z,sel,vis\na,1,2,3,1,1\n", (-1, -2, 3)),
    "fcsv.csv": (FCSV.replace("RAS", "0") + "# columns = id,x,y,z\n1,1,2,3\n", (-1, -2, 3)),
    "um.mrk.json": (
        '{"markups": [{"coordinateSystem": "RAS", "coordinateUnits": ["um", "UCUM", "micrometer"],'
        '"controlPoints": [{"position": [1000, 2000, 3000]}]}]}',
        (-1, -2, 3),
    ),
    "stated above.csv": ("# frame = RAS; units: centimetres\ntip,1,2,3\n", (-10, -20, 30)),
    "heading.csv": ("# Coordinates in RAS (cm)\n# scanned in LPS order\nx,y,z\n1,2,3\n", (-10, -20, 30)),
    "inches.txt": ("x_lps_in y_lps_in z_lps_in\n1 2 10\n", (25.4, 50.8, 254)),
    "voxel.csv": ("name,i,j,k\na,1,2,3\n", (101, 4, 9)),
    "named m.csv": ("case,M_x_lps_mm,M_y_lps_mm,M_z_lps_mm\na,1,2,3\n", (1, 2, 3)),
}
AMIRA = (
    '# AmiraMesh 3D ASCII 2.0\ndefine Markers 2\nParameters {{ {} NumSets 1, ContentType "LandmarkSet" }}\n'
    "Markers {{ float[3] Coordinates }} @1\n# Data section follows\n@1\n{}\n"
)
MORPHOLOGIKA = "' a note\n[Individuals]\n{}\n[landmarks]\n2\n[dimensions]\n3\n"
UNSTATED = {
    "pandas.csv": "0,1,2\n1.5,-2.0,3.0\n4.0,5.25,6.0\n",
    "pandas index.csv": ",0,1,2\n0,1.5,-2.0,3.0\n1,4.0,5.25,6.0\n",
    "pandas names.csv": "0,1,2,3\ntip,1.5,-2,3\nbase,4,5.25,6\n",
    "pandas index name.csv": "name,0,1,2\ntip,1.5,-2,3\nbase,4,5.25,6\n",
    "pandas twice.csv": ",Unnamed: 0,0,1,2\n0,0,1.5,-2,3\n1,1,4,5.25,6\n",
    "savetxt.txt": "# z y x\n3 -2 1.5\n6 5.25 4\n",
    "matlab.csv": "pts1,pts2,pts3\n1.5,-2,3\n4,5.25,6\n",
    "camel.csv": "No,Structure,PosX,PosY,PosZ\n1,tip,1.5,-2,3\n2,base,4,5.25,6\n",
    "noted.csv": "# LPS-treated, voxels of 18 um, by Ras\n1.5,-2,3\n4,5.25,6\n",
    "from 0.csv": "0,1.5,-2,3\n1,4,5.25,6\n",
    "write.table.txt": '"V1" "V2" "V3"\n"1" 1.5 -2 3\n"2" 4 5.25 6\n',
    "write.table names.txt": "x\ty\tz\ntip\t1.5\t-2\t3\nbase\t4\t5.25\t6\n",
    "write.csv2.csv": '"";"X1";"X2";"X3"\n"tip";1,5;-2;3\n"base";4;5,25;6\n',
    "titled.txt": "Skull\r\n1.5\t-2\t3\t\r\n4\t5.25\t6\t\r\n",
    "name last.txt": "  1.5 -2\t3  tip\n  4 5.25\t6  base\n",
    "a.landmarkAscii": AMIRA.format("", "1.5e+00 -2 3 \n4 5.25 6 "),
    "amira.txt": AMIRA.format('Units { Coordinates "mm" }', "1.5 -2 3\n4 5.25 6"),
    "idav.pts": "Version 1.0\r\n2\r\ntip 1.5e+000 -2 3\r\nbase 4 5.25 6\r\n",
    "a.pp": '<!DOCTYPE PickedPoints>\n<PickedPoints><point x="1.5" y="-2" z="3" active="1" name="tip"/>'
    '<point name="base" z="6" y="5.25" x="4"/></PickedPoints>',
    "one specimen.nts": "1 2L 3 0 DIM=3\ntip base\n1.5 -2 3\n4 5.25 6\n",
    "morphologika.txt": MORPHOLOGIKA.format(1) + "[rawpoints]\n1.5 -2 3\n4 5.25 6\n[wireframe]\n1 2\n",
    "a.fcsv": "# Markups fiducial file version = 4.11\n1,1.5,-2,3,0,0,0,1,1,1,0,tip,,\n2,4,5.25,6,0,0,0,1,1,1,0,base,,",
}

names = st.text("aé漢 =+-@'\",;\t#%/<:1xyz", min_size=1, max_size=6).map(str.strip).filter(bool)
positions = st.tuples(*[st.floats(-1e6, 1e6)] * 3)
landmark_sets = st.dictionaries(names, st.tuples(positions, st.sampled_from(Status)), max_size=5).map(
    lambda points: Landmarks(tuple(points), [p for p, _ in points.values()], tuple(s for _, s in points.values()))
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("landmarks")


def read(folder, name, text, **options):
    (folder / name).write_bytes(text.encode())
    return read_landmarks(folder / name, **options)


def test_files_of_other_tools_read_to_their_expected_values(shared):
    formats = shared / "formats"
    grid = read_grid(formats / "verse/sub-verse004_seg-vert_msk.nii.gz")
    for row in csv.DictReader((formats / "expected.csv").read_text().splitlines()):
        if "should refuse" in row["note"]:
            with pytest.raises(AnatomarkError, match="2D point"):
                read_landmarks(formats / row["file"])
            continue
        found = read_landmarks(formats / row["file"], image=grid)
        assert found.present.sum() == len(set(found.names)) == int(row["points"]), row["file"]
        if len(found):
            assert found.names[0] == (row["first_name"] or "1")
            np.testing.assert_allclose(found.positions[0], [float(row[f"{a}_lps"]) for a in "xyz"], atol=1e-4)


@pytest.mark.parametrize("name", FOREIGN)
def test_each_format_comes_out_in_lps_millimetres(folder, name):
    text, expected = FOREIGN[name]
    np.testing.assert_allclose(read(folder, name, text, image=GRID).positions, [expected])


@pytest.mark.parametrize("suffix", [".mrk.json", ".fcsv", ".csv", ".tps", ".nts"])
@given(landmarks=landmark_sets)
def test_names_positions_and_status_survive_a_round_trip(folder, suffix, landmarks):
    write_landmarks(landmarks, folder / f"trip{suffix}", descriptions=dict.fromkeys(landmarks.names, '=1,"a"\nb'))
    assert_same(read_landmarks(folder / f"trip{suffix}"), landmarks, tolerance=0)


@pytest.mark.parametrize("suffix", [".csv", ".tps", ".nts"])
@given(cases=st.lists(names, min_size=1, max_size=3, unique=True))
def test_a_cohort_survives_a_round_trip(folder, suffix, cases):
    cohort = {
        case: Landmarks(ALL_THREE.names, ALL_THREE.positions + n, ALL_THREE.status) for n, case in enumerate(cases)
    }
    write_cohort(cohort, folder / f"cohort{suffix}")
    found = read_cohort(folder / f"cohort{suffix}")
    assert list(found) == cases
    for case in cases:
        assert_same(found[case], cohort[case])
    assert_same(read_landmarks(folder / f"cohort{suffix}", case=cases[-1]), cohort[cases[-1]])


@pytest.mark.parametrize("name", [*FOREIGN, *UNSTATED, "own.mrk.json", "own.fcsv", "own.csv", "own.tps", "own.nts"])
@settings(max_examples=25)
@given(where=st.floats(0, 1), length=st.sampled_from([0, 1, 5, 999]), junk=st.text('0-e.,;="[{<\n\r\0x ', max_size=3))
def test_damaged_text_is_read_or_refused_by_the_parser_in_one_line(folder, name, where, length, junk):
    if name.startswith("own"):
        write_landmarks(replace(ALL_THREE, curves=(Curve("rim", (1, 2)),)), folder / name)
    text = FOREIGN[name][0] if name in FOREIGN else UNSTATED.get(name) or (folder / name).read_text()
    start = int(where * len(text))
    try:
        found = read(folder, name, text[:start] + junk + text[start + length :], image=GRID, frame="LPS", unit="mm")
    except AnatomarkError as error:
        assert str(error).startswith(f"{folder / name}: ") and "\n" not in str(error)
        assert isinstance(error.__cause__, AnatomarkError)
    else:
        assert len(set(found.names)) == len(found)


def test_markups_have_the_fields_and_types_of_slicers_own(shared, folder):
    theirs = json.loads((shared / "formats/mrk_json/v1.0.3_mouse_129S1.mrk.json").read_text())
    write_landmarks(ALL_THREE, folder / "own.mrk.json")
    ours = json.loads((folder / "own.mrk.json").read_text())
    assert ours["@schema"] == theirs["@schema"]
    own, their = ours["markups"][0], theirs["markups"][0]
    for one, other in ((own, their), (own["controlPoints"][0], their["controlPoints"][0])):
        assert [(k, type(v)) for k, v in one.items()] == [(k, type(v)) for k, v in other.items() if k != "display"]
    assert [point["positionStatus"] for point in own["controlPoints"]] == ["defined", "missing", "undefined"]


def test_stale_coordinates_of_unplaced_and_skipped_points_are_not_used(folder):
    rows = "".join(f"{n},1,2,3,0,0,0,1,1,1,0,p{n},,,{n},0\n" for n in range(4))
    words = ["undefined", "preview", "defined", "missing"]
    points = [{"label": f"p{n}", "position": [-1, -2, 3], "positionStatus": word} for n, word in enumerate(words)]
    expected = Landmarks(("p0", "p1", "p2", "p3"), [[-1, -2, 3]] * 4, (UNANNOTATED, UNANNOTATED, PRESENT, MISSING))
    assert_same(read(folder, "a.fcsv", FCSV + rows), expected)
    assert_same(read(folder, "a.mrk.json", json.dumps({"markups": [{"controlPoints": points}]})), expected)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffTuesday;;;\r\n;;;\r\nNAME;X_LPS_MM;Y_LPS_MM;Z_LPS_MM\r\ntip;1,5;-2;3\r\n;;;\r\nbase;4;5,25;6",
        "Label\tZ (RAS, cm)\tX (RAS, cm)\tY (RAS, cm)\ntip\t0.3\t-0.15\t0.2\nbase\t0.6\t-0.4\t-0.525\n",
        "# coordinate system = LPS\n# unit: mm\npoint, x, y, z\ntip, 1.5, -2, 3\n# checked\nbase, 4, 5.25, 6\n",
        'landmark,x,y,z,frame,unit\ntip,"1,5",-2,3,LPS,mm\nbase,4,"5,25",6,LPS,mm\n',
        "label,r,a,s,defined,selected,visible,locked,description\ntip,-1.5,2,3,1,1,1,0,\nbase,-4,-5.25,6,1,1,1,0,\n",
        "id," + ",".join(f"{n}_{a}_lps_mm" for n in ("tip", "base") for a in "xyz") + "\none,1.5,-2,3,4,5.25,6\n",
        "case,landmark,status,x_lps_mm,y_lps_mm,z_lps_mm,probability,radius_mm\n"
        "a,tip,present,1.5,-2,3,0.9,1\na,base,present,4,5.25,6,0.8,2\n",
    ],
)
def test_tables_as_people_save_them(folder, text):
    assert_same(read(folder, "table.csv", text), PAIR)


def test_a_spreadsheets_fcsv(folder):
    rows = "1;-1,5;2;3;0;0;0;1;1;1;0;tip;;\n2;-4;-5,25;6;0;0;0;1;1;1;0;base;;\n"
    assert_same(read(folder, "a.fcsv", "A title;;;\n" + FCSV.replace("\n", ";;;\n") + rows), PAIR)


def test_frame_and_unit_are_never_guessed_and_never_overrule(folder):
    for text in ("name,x,y,z\ntip,-1.5,2,3\nbase,-4,-5.25,6\n", "tip -1.5  2 3\nbase -4 -5.25 6\n"):
        for options, message in (({}, "frame or unit"), ({"frame": "RAS"}, "its unit"), ({"unit": "mm"}, "its frame")):
            with pytest.raises(AnatomarkError, match=message):
                read(folder, "bare.txt", text, **options)
        assert_same(read(folder, "bare.txt", text, frame="ras", unit="mm"), PAIR)
    write_landmarks(PAIR, folder / "stated.csv")
    assert_same(read_landmarks(folder / "stated.csv", frame="RAS", unit="cm"), PAIR)


@pytest.mark.parametrize(
    ("name", "text", "meant"),
    [
        ("a.csv", "Exported in RAS coordinates\nx,y,z\n1,2,3\n", {"frame": "RAS"}),
        ("a.csv", "x,y,z,space\n1,2,3,RAS\n", {"frame": "RAS"}),
        ("a.tps", "LM3=1\n1 2 3\nCOMMENT=RAS\n", {"frame": "RAS"}),
        ("a.txt", "# all values in microns\n1 2 3\n", {"unit": "um"}),
        ("a.txt", "# voxel coordinates\n1 2 3\n", {"frame": "voxel"}),
    ],
)
def test_an_option_may_not_contradict_a_note(folder, name, text, meant):
    options = {"frame": "LPS", "unit": "mm", "image": GRID}
    with pytest.raises(AnatomarkError, match=f"speaks of {''.join(meant.values())}"):
        read(folder, name, text, **options)
    assert len(read(folder, name, text, **options | meant)) == 1


def test_tps_of_other_tools(folder):
    text = "LM3=2\n2 4 6\n9999 9999 9999\nCURVES=1\nPOINTS=1\n7 7 7\nIMAGE=C:\\scans\\a.nii.gz\nID=0\nSCALE=0.5\n"
    found = read(folder, "a.tps", text, frame="LPS", unit="mm", case="a")
    positions = [[1, 2, 3], [0, 0, 0], [3.5, 3.5, 3.5]]
    assert_same(found, Landmarks(("1", "2", "curve_1-1"), positions, (PRESENT, UNANNOTATED, PRESENT)))


def test_geomorph_finds_the_scale_of_a_case_that_is_named_after_it(folder):
    write_cohort({"SCALE_A": PAIR}, folder / "scale.tps")
    assert next(line for line in (folder / "scale.tps").read_text().splitlines() if "SCALE" in line) == "SCALE=1"
    assert list(read_cohort(folder / "scale.tps")) == ["SCALE_A"]


@pytest.mark.parametrize(("name", "text"), UNSTATED.items())
def test_files_that_state_no_frame(folder, name, text):
    found = read(folder, name, text, frame="LPS", unit="mm")
    np.testing.assert_array_equal(found.positions, PAIR.positions)
    assert found.names == (PAIR.names if "tip" in text else ("1", "2"))
    with pytest.raises(AnatomarkError, match="does not state its frame"):
        read_landmarks(folder / name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "name,x,y,z\na,-1,-1,-1\nb,1,2,3\n"),
        *(("a.csv", f"{n},{n},{n}\n1,2,3\n") for n in (-999.0, 999.99, -32768, 3.4e38)),
        ("a.csv", "-9999,-9999,9999\n1,2,3\n"),
        ("a.csv", "#N/A,#N/A,#N/A\n1,2,3\n"),
        ("a.csv", ",0,1,2\n0,,,\n1,1,2,3\n"),
        ("a.txt", '"V1" "V2" "V3"\n"1" NA NA NA\n"2" 1 2 3\n'),
        ("a.pts", "Version 1.0\n2\nS000 9.999e+003 9.999e+003 9.999e+003\nS001 1 2 3\n"),
        ("a.nts", "1 1 6 1 -5 DIM=3\n-5 -5 -5 1 2 3\n"),
        ("a.tps", "LM3=2\n99999 99999 99999\n2 4 6\nSCALE=0.5\n"),
        ("a.pp", '<PickedPoints><point x="0" y="0" z="0" active="0"/><point x="1" y="2" z="3"/></PickedPoints>'),
    ],
)
def test_a_point_that_was_not_placed_keeps_its_number_and_is_no_position(folder, name, text):
    found = read(folder, name, text, frame="LPS", unit="mm")
    assert (found.status, found.positions[1].tolist()) == ((UNANNOTATED, PRESENT), [1, 2, 3])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.dta", "'IDAV\n1 2L 6 1 9999 Dim=3\n\na.ply\nb.ply\n\n1 2 3\n4 5 6\n\n1.5 -2 3\n4 5.25 6\n"),
        ("a.nts", "1 2B 6L 0 DIM=3\nx1 y1 z1 x2 y2 z2\na 1 2 3 4 5 6\nb 1.5 -2 3 4 5.25 6\n"),
        ("a.txt", f"{MORPHOLOGIKA.format(2)}[names]\na\nb\n[rawpoints]\n'#1\n1 2 3\n4 5 6\n'#2\n1.5 -2 3\n4 5.25 6\n"),
        ("a.csv", "ID,x,y,z\na,1,2,3\na,4,5,6\nb,1.5,-2,3\nb,4,5.25,6\n"),
        ("a.txt", '"1.X" "1.Y" "1.Z" "2.X" "2.Y" "2.Z"\n"a" 1 2 3 4 5 6\n"b" 1.5 -2 3 4 5.25 6\n'),
    ],
)
def test_cohorts_of_other_tools(folder, name, text):
    np.testing.assert_array_equal(read(folder, name, text, frame="LPS", unit="mm", case="b").positions, PAIR.positions)


@pytest.mark.parametrize("spare", ["0,1", "3.25,-7.5,a,b"])
def test_columns_added_to_an_old_fcsv_are_no_status(folder, spare):
    header = FCSV.replace("5.2", "4.11").replace("\n", "," * (14 + spare.count(",")) + "\n")
    assert read(folder, "a.fcsv", f"{header}1,1,2,3,0,0,0,1,1,1,0,a,,,{spare}\n")["a"].tolist() == [-1, -2, 3]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "name,x_lps_mm,y_lps_mm,z_lps_mm\na,1,5,2,3\n", "5 cells under 4"),
        ("a.csv", "name,x_lps_mm,y_lps_mm,z_lps_mm,note\na,1,5,2,3,\nb,1,2,3,\n", "6 cells under 5"),
        ("a.csv", "name,x_lps_mm,y_lps_mm,z_lps_mm\na,1,,3\n", "three usable coordinates"),
        ("a.csv", "name,x_lps_mm,y_lps_mm,z_lps_mm\na,1,2,3\nTotal,1,2,3\n", "line 3 is a row of 'Total'"),
        ("a.csv", "name,x_lps_mm,y_lps_mm\na,1,2\n", "no three columns"),
        ("a.csv", "case,a_x,a_y,a_z,b_x,b_y\nc,1,2,3,4,5\n", "'b_x' lacks"),
        ("a.csv", "# frame = RAS\nx_lps_mm,y_lps_mm,z_lps_mm\n1,2,3\n", "several frames"),
        ("a.csv", "case,x_lps_mm,y_lps_mm,z_lps_mm\na,1,2,3\nb,1,2,3\n", "2 cases"),
        ("a.csv", "i,j,k\n1,2,3\n", "--image"),
        ("a.txt", "point\n3\n1 2 3\n", "announces 3"),
        ("a.txt", "1\n1 2 3\n", "does not state its frame"),
        ("a.tag", "Volumes = 1;\nPoints =\n1 2 3\n", "cut short"),
        ("a.tps", "LM3=2\n1 2 3\nID=a\n", "has 1 points"),
        ("a.mps", "<!DOCTYPE a []><point_set_file/>", "document type"),
        ("a.json", '{"markups": [{"controlPoints": [{}]}, {"controlPoints": [{}]}]}', "2 point lists"),
        ("a.csv", "0,1,2\n4,5,6\n", r"line 1 \(0, 1, 2\) may be a point or"),
        ("a.csv", "1,2,3\n4.5,5.5,6.5\n", "may be a point or"),
        ("a.csv", "index,axis-0,axis-1,axis-2\n0,1.5,2,3\n", "line 1 has the titles 'index', 'axis-0'"),
        ("a.csv", "1.5,2,3,4\n5,6,7,8\n", "none of its 4 columns is titled"),
        ("a.csv", "a,1,2x,3\nb,1,2,3\n", "line 1: '2x' is not a number"),
        ("a.csv", "x_lpi_mm,y_lpi_mm,z_lpi_mm\n1,2,3\n", "the frame 'lpi' is not known"),
        ("a.csv", "case,name,x,y,z\na,p,1,2,3\nb,p,1,,3\n", "line 3: landmark 'p' lacks"),
        ("a.csv", "who,name,x,y,z\nA,p,1,2,3\nB,p,1,2,4\n", "'p' is repeated in lines 2 and 3, .* under 'who'"),
        ("a.csv", "rater,x,y,z\n1,1,2,3\n2,1,2,4\n", "repeated in lines 2 and 3, which differ under 'rater'"),
        ("a.csv", "visit,x,y,z\n1,1,2,3\n1,4,5,6\n2,1,2,4\n2,4,5,7\n", "in equal sets under 'visit'"),
        ("a.csv", "no,x,y,z\n1,1,2,3\n2,4,5,6\n1,1,2,4\n2,4,5,7\n", "in equal sets under 'no'"),
        ("a.csv", '"","V1","V2"\n"1",1.5,2\n"2",4,5\n', "line 1 has the titles 'V1', 'V2'"),
        ("a.csv", "# slice,row,column\n1.5,2,3\n", "line 1 has the titles 'slice'"),
        ("a.fcsv", FCSV + "".join(f"1,1,2,3,0,0,0,1,1,1,0,{n},,\n" for n in "pqp"), "several landmarks are called 'p'"),
        ("a.tps", "LM3=1\n1 2 3\nID=a\nSCALE=\n", "'a' at line 1 has an empty SCALE"),
        ("a.tps", "LM3=1\n1 2 3\nID=a\nSCALE=2\nLM3=1\n1 2 3\nID=b\n", "'b' at line 5 has no SCALE"),
        ("a.nts", "1 2 4 0 DIM=2\n1 2 3 4 5 6 7 8\n", "2D"),
        ("a.nts", "1 2 6 0 DIM=3\n1 2 3 4 5 6\n", "announces 12"),
        ("a.xlsx", "", "not a landmark file"),
    ],
)
def test_refusals_name_their_cause(folder, name, text, message):
    with pytest.raises(AnatomarkError, match=message):
        read(folder, name, text)


def test_too_many_landmarks_are_refused(folder, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LANDMARKS", 1)
    with pytest.raises(AnatomarkError, match="limit"):
        read(folder, "a.txt", "point\n2\n1 2 3\n4 5 6\n")


@pytest.mark.parametrize(
    ("labels", "expected", "last"),
    [
        ({"a": "tip base", "b": "Base TIP"}, "tip base", "base tip"),
        ({"a": "tip base", "b": "base"}, "tip base", "base"),
        ({"a": "tip base", "b": " "}, "tip base", "tip base"),
        ({"a": "tip base", "b": "F-1 F-2"}, "tip base", "tip base"),
        ({"a": "tip base", "b": "b_P b_Q"}, "tip base", "tip base"),
        ({"a": "a_tip a_base", "b": "b_base b_tip"}, "tip base", "base tip"),
        ({"a": "a-1 a-2", "b": "b_LM1-3 b_LM1-4"}, "1 2", "1 2"),
        ({"a": "F-1 F-2", "b": "F-2 F-1"}, "F-1 F-2", "F-2 F-1"),
        ({"a": "T-12 L-1 L-2", "b": "L-2"}, "T-12 L-1 L-2", "L-2"),
        ({"a": "x-1 x-2", "b": "LM1 LM2", "c": "y-1 z-2"}, "1 2", "1 2"),
        ({"a": "LM1 LM2 LM3", "b": "LM1 LM3"}, "LM1 LM2 LM3", "LM1 LM3"),
        ({"a": "T1 T2", "b": "L1 L2"}, "T1 T2 L1 L2", "L1 L2"),
        ({"a": "Marker Marker", "b": "Marker Marker"}, "1 2", "1 2"),
    ],
)
def test_landmarks_are_matched_by_name_or_else_by_order(labels, expected, last):
    matching = match_names({case: own.split(" ") for case, own in labels.items()})
    assert (" ".join(matching.names), " ".join(matching.own["b"])) == (expected, last)


def test_order_is_not_trusted_where_it_is_ambiguous():
    assert list(match_names({"a": ["tip", "base"], "b": [""]}).refused) == ["b"]
    assert list(match_names({"a": ["tip", "base"], "b": ["base", "tip"], "c": ["", ""]}).refused) == ["c"]
    assert list(match_names({"a": ["tip", "base", "top"], "b": ["tip", "tip", "top"]}).refused) == ["b"]
    odd = {"a": ["", ""], "b": ["", ""], "c": ["", ""], "d": ["tip", "base"], "e": ["Spitze", "Basis"]}
    assert list(match_names(odd).refused) == ["d", "e"]
    assert match_names({"a": ["a-1", "a-2"], "b": ["b-1", "b-3"]}).doubtful == ("b",)


def test_a_folder_converts_to_one_tps_and_back(tmp_path):
    write_landmarks(ALL_THREE, tmp_path / "in/a.mrk.json")
    write_landmarks(ALL_THREE.select(["far", "tip"]), tmp_path / "in/b=é.fcsv")
    convert(tmp_path / "in", tmp_path / "all.tps")
    assert (tmp_path / "all.tps").read_text().startswith("LM3=3\n1.5 -2.0 3.0\nNA NA NA\nNA NA NA\nID=a\n")
    written = convert(tmp_path / "all.tps", tmp_path / "out")
    assert [path.name for path in written] == ["a.mrk.json", "b=é.mrk.json"]
    for path in written:
        assert_same(read_landmarks(path), ALL_THREE)


def test_convert_loses_nothing(tmp_path):
    write_cohort({"../a": PAIR, "b": PAIR}, tmp_path / "all.csv")
    write_landmarks(ALL_THREE, tmp_path / "out/b.mrk.json")
    for target, options, message in (
        ("out", {}, "exists already"),
        ("all.csv", {}, "exists already"),
        ("one.fcsv", {}, "use .csv, .tps"),
        ("new.csv", {"frame": "RAS"}, "states LPS"),
    ):
        with pytest.raises(AnatomarkError, match=message):
            convert(tmp_path / "all.csv", tmp_path / target, **options)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["all.csv", "b.mrk.json", "out"]
    assert {path.parent for path in convert(tmp_path / "all.csv", tmp_path / "out", overwrite=True)} == {
        tmp_path / "out"
    }
    assert_same(read_landmarks(tmp_path / "out/b.mrk.json"), PAIR)


def test_each_cases_voxel_indices_go_through_its_own_scan(tmp_path):
    (tmp_path / "all.csv").write_text("case,landmark,i,j,k\na,tip,1,2,3\nb,tip,1,2,3\n")
    for case, grid in (("a", GRID), ("b", Grid(GRID.shape, np.eye(4)))):
        write_volume(Volume(np.zeros(grid.shape, np.uint8), grid), tmp_path / f"scans/{case}.nii.gz")
    with pytest.raises(AnatomarkError, match="no scan called 'b'"):
        convert(tmp_path / "all.csv", tmp_path / "mm.csv", image=tmp_path / "scans/a.nii.gz")
    convert(tmp_path / "all.csv", tmp_path / "mm.csv", image=tmp_path / "scans")
    assert [found["tip"].tolist() for found in read_cohort(tmp_path / "mm.csv").values()] == [[101, 4, 9], [1, 2, 3]]
