"""The model file: a safetensors container of arrays, with the tree of parts as JSON in its header."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from anatomark.io import limits
from anatomark.io.atomic import atomic_path
from anatomark.io.blame import reading
from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.registry import REGISTRY

FORMAT_VERSION = 1
_KEY = "anatomark"


def write_model(model: Any, path: Path, *, overwrite: bool = False) -> None:
    if path.is_dir():
        raise AnatomarkError(f"{path}: it is a folder; give the name of the model file")
    tree, arrays = _flatten(model)
    header = {"version": FORMAT_VERSION, "sha256": _digest(tree, arrays), "model": tree}
    content = safetensors.numpy.save(arrays, {_KEY: json.dumps(header)})
    if path.exists() and not overwrite and path.read_bytes() != content:
        raise AnatomarkError(f"{path}: it exists already; choose another name, or ask to overwrite it")
    with atomic_path(path) as partial:
        partial.write_bytes(content)


def read_model(path: Path) -> Any:
    with reading(path):
        if path.is_dir():
            raise AnatomarkError("it is a folder; give the model file that `train` wrote")
        limits.check_file_size(path, limits.MAX_MODEL_BYTES)
        try:
            with safetensors.safe_open(path, "numpy") as file:
                header = json.loads((file.metadata() or {})[_KEY])
                if header["version"] > FORMAT_VERSION:
                    raise AnatomarkError(
                        f"it has format version {header['version']}, from a newer release; upgrade anatomark"
                    )
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dictionary)
            if header["sha256"] != _digest(header["model"], arrays):
                raise AnatomarkError("it is damaged (its checksum is wrong); copy it again")
            return _build(header["model"], arrays)
        except AnatomarkError:
            raise
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
            raise AnatomarkError("it is damaged, or is no anatomark model; give a file that `train` wrote") from error


def fingerprint(model: Any) -> str:
    """A SHA-256 that two models share only if all of their contents do."""
    return _digest(*_flatten(model))


def _flatten(model: Any) -> tuple[Any, dict[str, np.ndarray]]:
    arrays: dict[str, np.ndarray] = {}
    names = {cls: name for name, cls in REGISTRY.items()}

    def visit(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays[name := str(len(arrays))] = np.array(value, order="C")
            return {"array": name}
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, tuple | list):
            return [visit(item) for item in value]
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            return {"entries": {key: visit(item) for key, item in value.items()}}
        if type(value) in names:
            fields = {
                field.name: visit(getattr(value, field.name)) for field in dataclasses.fields(value) if field.init
            }
            return {"part": names[type(value)], "fields": fields}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        raise AnatomarkError(
            f"a {type(value).__name__} cannot be saved; make it a dataclass marked with @anatomark.stored"
        )

    return visit(model), arrays


def _build(tree: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(tree, list):
        return tuple(_build(item, arrays) for item in tree)
    if not isinstance(tree, dict):
        return tree
    if "array" in tree:
        return arrays[tree["array"]]
    if "entries" in tree:
        return {key: _build(item, arrays) for key, item in dict(tree["entries"]).items()}
    if tree["part"] not in REGISTRY:
        raise AnatomarkError(
            f"it holds a part {tree['part']!r} that is not known here; import the code that defines it first"
        )
    return REGISTRY[tree["part"]](**{key: _build(item, arrays) for key, item in dict(tree["fields"]).items()})


def _digest(tree: Any, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(tree).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()
