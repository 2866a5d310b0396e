import numpy as np
import pytest

from anatomark import AnatomarkError
from anatomark.geometry import Landmarks
from anatomark.io.measures import read_measures

POINTS = Landmarks.from_dict({"o": (0, 0, 0), "x": (3, 0, 0), "y": (0, 4, 0), "low, 2": (3, 0, -3), "lost": None})
ROWS = [
    (["length", "Distance", "x", "y", "", ""], 5),
    (["corner", "angle", "x", "o", "low, 2", ""], 45),
    (["lines", "angle", "x", "o", "o", "low, 2"], 135),
    (["depth", "plane", "low, 2", "o", "x", "y"], 3),
    (["signed", "height", "low, 2", "o", "x", "y"], -3),
    (["unknown", "distance", "x", "lost", "", ""], np.nan),
    (["flat", "plane", "y", "o", "x", "x"], np.nan),
]


@pytest.mark.parametrize(("mark", "header"), [(",", "name,kind,a,b,c,d\n"), (";", ""), ("\t", "# mine, all mine\n")])
def test_measures_as_spreadsheets_save_them(tmp_path, mark, header):
    lines = (mark.join(f'"{cell}"' for cell in cells) for cells, _ in ROWS)
    (tmp_path / "m.csv").write_text("\ufeff" + header + "\r\n".join(lines), encoding="utf-8")
    values = {measure.name: measure.of(POINTS) for measure in read_measures(tmp_path / "m.csv", POINTS.names)}
    assert values == pytest.approx({cells[0]: value for cells, value in ROWS}, nan_ok=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no measure"),
        ("a,area,x,y", "line 1: its second cell"),
        ("a,distance,x", "takes 2 points"),
        ("a,distance,x,y\na,distance,o,y", "line 2: the name 'a'"),
        ("a,distance,x,losst", "no landmark or point 'losst'; choose from 'lost'"),
    ],
)
def test_wrong_measures_are_named(tmp_path, text, message):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(AnatomarkError, match=message):
        read_measures(tmp_path / "m.csv", POINTS.names)
