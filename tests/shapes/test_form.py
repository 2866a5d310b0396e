import numpy as np
import pytest

from anatomark.geometry import Grid, Volume
from anatomark.shapes.form import Form, Layout

BODY, ISLAND, CAVITY = np.s_[2:18, 2:18, 2:18], np.s_[30:35, 8:13, 8:13], np.s_[6:14, 6:14, 6:14]
SPECK, PINHOLE = np.s_[38, 1, 1], np.s_[3, 3, 3]


def mask(*filled, but=()):
    array = np.zeros((40, 20, 20), bool)
    for box in filled:
        array[box] = True
    for box in but:
        array[box] = False
    return array


def learnt(masks, fixed=True):
    return Form.learn([Layout.of(Volume(m, Grid(m.shape, np.eye(4))), np.eye(3)) for m in masks], fixed=fixed)


@pytest.mark.parametrize(
    ("usual", "counts"),
    [(mask(BODY), (1, 0)), (mask(BODY, ISLAND), (2, 0)), (mask(BODY, but=[CAVITY]), (1, 1))],
    ids=["solid", "island", "hollow"],
)
@pytest.mark.parametrize("order", "CF")
def test_only_what_training_never_shows_is_cleaned(usual, counts, order):
    form = learnt([usual] * 3)
    untidy = mask(BODY, ISLAND, SPECK, but=[CAVITY, PINHOLE])
    assert (form.parts, form.cavities) == counts
    assert np.array_equal(form.cleaned(np.array(untidy, order=order)), usual)
    assert not form.cleaned(mask()).any()


def test_an_island_of_one_case_is_kept_but_is_no_usual_part():
    form = learnt([mask(BODY), mask(BODY), mask(BODY, ISLAND), mask(BODY)])
    assert form.parts == 1 and np.array_equal(form.cleaned(mask(BODY, ISLAND, SPECK)), mask(BODY, ISLAND))


def test_a_speck_in_training_does_not_admit_a_blob():
    assert np.array_equal(learnt([mask(BODY, SPECK)] * 3).cleaned(mask(BODY, ISLAND, SPECK)), mask(BODY, SPECK))


def test_a_structure_that_is_broken_in_two_keeps_both_halves():
    broken = mask(BODY, but=[np.s_[11:13]])
    assert np.array_equal(learnt([mask(BODY)] * 3).cleaned(broken), broken)


def test_without_a_fixed_form_any_number_of_pieces_is_kept():
    many = mask(BODY, ISLAND, np.s_[22:27, 1:6, 1:6], np.s_[22:28, 10:19, 10:19])
    assert np.array_equal(learnt([mask(BODY, ISLAND)] * 3, fixed=False).cleaned(many | mask(SPECK)), many)


def test_nothing_is_left_within_a_dropped_island_or_missing_within_a_filled_hole():
    nested = mask(BODY, ISLAND, but=[CAVITY, np.s_[32, 10, 10]]) | mask(np.s_[9:11, 9:11, 9:11])
    assert np.array_equal(learnt([mask(BODY)] * 3).cleaned(nested), mask(BODY))
