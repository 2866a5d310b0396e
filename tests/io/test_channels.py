import json

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from volume_files import random_grid

from anatomark.geometry import Volume
from anatomark.geometry.volume import channels_of
from anatomark.io.channels import as_scan
from anatomark.io.images import to_nibabel, to_sitk, write_volume
from anatomark.results.sources import find_sources
from anatomark.runtime.errors import AnatomarkError

GRID, NAMES = random_grid(1, (4, 5, 6)), ("T1", "T2", "FLAIR")
ARRAYS = np.random.default_rng(0).integers(0, 999, (3, *GRID.shape)).astype(np.int16)
VOLUMES = [Volume(array, GRID) for array in ARRAYS]


def assert_whole(scan, order=(0, 1, 2)):
    assert scan.grid.matches(GRID)
    np.testing.assert_array_equal([channel.array for channel in channels_of(scan)], ARRAYS[list(order)])


def write_case(folder, case, endings=("0000", "0001", "0002")):
    paths = [folder / f"{case}_{ending}.nii.gz" for ending in endings]
    for volume, path in zip(VOLUMES, paths, strict=False):
        write_volume(volume, path)
    return paths


def test_every_way_to_give_channels(tmp_path):
    paths, affine = write_case(tmp_path, "a"), to_nibabel(VOLUMES[0]).affine
    frames, images = np.stack(ARRAYS, axis=3), [to_sitk(volume) for volume in VOLUMES]
    nibabel.save(nibabel.Nifti1Image(frames, affine), tmp_path / "4d.nii")
    sitk.WriteImage(sitk.Compose(images), tmp_path / "vector.nrrd")
    sitk.WriteImage(sitk.JoinSeries(images), tmp_path / "4d.mha")
    for given in (
        *(paths, paths[0], str(paths[2]), write_case(tmp_path, "b", ("t1", "t2", "flair"))[0]),
        *(tmp_path / name for name in ("4d.nii", "vector.nrrd", "4d.mha")),
        *(images, sitk.Compose(images), sitk.JoinSeries(images), (frames, affine), nibabel.load(tmp_path / "4d.nii")),
        [(array, affine) for array in ARRAYS],
        dict(reversed(list(zip(NAMES, paths, strict=True)))),
        [VOLUMES[0], VOLUMES[1].canonical(), VOLUMES[2].cropped(np.s_[::-1, :, :])],
    ):
        assert_whole(as_scan(given, NAMES))


def test_channels_that_are_lacking_or_elsewhere(tmp_path):
    paths = write_case(tmp_path, "a", ("0000", "0001"))
    write_volume(VOLUMES[0], tmp_path / "plain.nii")
    for given, names, cause in [
        (paths[0], NAMES, "lacks the channel 'FLAIR'"),
        ({"T1": paths[0]}, NAMES, "lacks the channel 'T2'"),
        (paths, NAMES, "takes 3 channels, not 2"),
        (paths, (), "takes 1 channel, not 2"),
        (tmp_path / "plain.nii", NAMES, "holds 1 of the 3 channels"),
        ([*paths, Volume(ARRAYS[2], random_grid(2, GRID.shape))], NAMES, "channel 2 is not on the grid"),
    ]:
        with pytest.raises(AnatomarkError, match=cause):
            as_scan(given, names)


def test_a_batch_gathers_channels_by_their_names(tmp_path):
    paths = write_case(tmp_path / "imagesTs", "a")
    write_case(tmp_path / "imagesTs", "b", ("0000", "0002"))
    for inputs in ([tmp_path / "imagesTs"], sorted(tmp_path.glob("imagesTs/*"))):
        (source,), failures = find_sources(inputs, channel_names=NAMES)
        assert source.case == "a" and list(failures) == ["b"] and "'T2'" in failures["b"]
        assert_whole(source.read())
    (tmp_path / "dataset.json").write_text(json.dumps({"channel_names": {"0": "FLAIR", "1": "T1", "2": "T2"}}))
    assert_whole(find_sources(paths[:1], channel_names=NAMES)[0][0].read(), (1, 2, 0))


def test_numbered_cases_are_not_channels(tmp_path):
    write_case(tmp_path / "imagesTs", "case")
    (tmp_path / "dataset.json").write_text('{"modality": {"0": "CT"}}')
    assert [source.case for source in find_sources([tmp_path / "imagesTs"])[0]] == [f"case_000{n}" for n in range(3)]
