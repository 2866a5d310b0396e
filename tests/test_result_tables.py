from dataclasses import replace

import numpy as np
from result_files import rows

from anatomark.cli.synthetic import synthetic_case


def test_cases_with_different_numbers_of_modes_share_one_table(training, tmp_path):
    result = training.model.predict(synthetic_case(16, side=32)[0])
    for case, modes in (("a", 1), ("b", 3), ("c", 2)):
        structures = {"lobe": replace(result.structures["large lobe"], coefficients=np.ones(modes))}
        replace(result, structures=structures, doubts=("odd",)).save(tmp_path, case)
    found = [(row["mode_2"], row["mode_3"], row["review"]) for row in rows(tmp_path / "structures.csv")]
    assert found == [("", "", "odd"), ("1.0", "1.0", "odd"), ("1.0", "", "odd")]
