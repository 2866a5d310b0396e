"""What the kept models are held to. Run with the release that wrote a model, it records that model's outputs:

python tests/models/outputs.py tests/models/NAME.anatomark SCAN...
"""

import sys
from pathlib import Path

import numpy as np

import anatomark
from anatomark.geometry import Grid, Mesh, Volume


def frozen_scan(name):
    with np.load(Path(__file__).with_name("scans.npz")) as scans:
        if f"{name}/faces" in scans:
            return Mesh(scans[f"{name}/vertices"].astype(float), scans[f"{name}/faces"].astype(int))
        voxels, matrix = scans[f"{name}/voxels"], scans[f"{name}/index_to_lps"]
        if voxels.ndim == 4:
            return [Volume(channel, Grid(channel.shape, matrix)) for channel in voxels]
        return Volume(voxels, Grid(voxels.shape, matrix))


def outputs(model, scan):
    """Everything that `model` says about the frozen scan of this name, as arrays keyed "scan/kind/name"."""
    result = model.predict(frozen_scan(scan))
    found = {
        "positions/landmarks": result.landmarks.positions,
        "chances/landmarks": result.probabilities,
        "measures/radii": result.radii,
        "text/doubts": np.array([str(doubt) for doubt in result.doubts], str),
        "text/model": np.array(result.model),
    }
    if result.labels:
        found["labels/all"] = result.labels.array
        found |= {f"labels/{label}": mask for label, mask in result.labels.covered.items()}
    if result.side:
        found["text/side"] = np.array(result.side)
    for name, candidates in result.candidates.items():
        found[f"positions/best candidate of {name}"] = candidates.positions[:1]
        found[f"chances/best candidate of {name}"] = candidates.likelihoods[:1]
    for name, structure in result.structures.items():
        found[f"chances/{name}"] = structure.quality
        found[f"measures/{name}"] = np.array([structure.volume, structure.area, structure.cut])
    found |= {f"positions/{name}": mesh.vertices for name, mesh in result.meshes.items()}
    return {f"{scan}/{key}": value for key, value in found.items()}


if __name__ == "__main__":
    path, *scans = sys.argv[1:]
    recorded = {key: value for scan in scans for key, value in outputs(anatomark.load(path), scan).items()}
    np.savez_compressed(Path(path).with_suffix(".npz"), **recorded)
