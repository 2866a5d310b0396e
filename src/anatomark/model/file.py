"""The model file: a safetensors container of arrays, with the tree of parts as JSON in its header."""

import dataclasses
import hashlib
import json
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from anatomark.io import limits
from anatomark.io.atomic import atomic_path
from anatomark.io.blame import reading
from anatomark.model.migrations import migrated
from anatomark.model.schema import FORMAT_VERSION, SCHEMA
from anatomark.runtime.errors import AnatomarkError
from anatomark.runtime.registry import REGISTRY

_KEY = "anatomark"


@dataclasses.dataclass(frozen=True, eq=False)
class ModelFile:
    """What a file holds, in the format `version` that it was written in. The `tree` refers to the `arrays` by name."""

    version: int
    tree: Any
    arrays: dict[str, np.ndarray]

    @classmethod
    def of(cls, root: Any, name: str) -> "ModelFile":
        """The file of `root`, which is of the class stored under `name` or adds only methods to it."""
        flattener = _Flattener()
        return cls(FORMAT_VERSION, flattener.part(root, name), flattener.arrays)

    @cached_property
    def checksum(self) -> str:
        digest = hashlib.sha256(json.dumps(self.tree).encode())
        for name, array in sorted(self.arrays.items()):
            digest.update(f"{name} {array.dtype.str} {array.shape}".encode() + array.tobytes())
        return digest.hexdigest()

    def write(self, path: Path, *, overwrite: bool = False) -> None:
        if path.is_dir():
            raise AnatomarkError("it is a folder", "give the name of the model file", file=path)
        header = {"version": self.version, "sha256": self.checksum, "model": self.tree}
        content = safetensors.numpy.save(self.arrays, {_KEY: json.dumps(header)})
        if path.exists() and not overwrite and path.read_bytes() != content:
            raise AnatomarkError("it exists already", "choose another name, or ask to overwrite it", file=path)
        with atomic_path(path) as partial:
            partial.write_bytes(content)


def read_model(path: Path) -> tuple[ModelFile, Any]:
    """The file as it is, and what it describes in today's classes."""
    with reading(path):
        if path.is_dir():
            raise AnatomarkError("it is a folder", "give the model file that `train` wrote")
        limits.check_file_size(path, limits.MAX_MODEL_BYTES)
        try:
            with safetensors.safe_open(path, "numpy") as opened:
                header = json.loads((opened.metadata() or {})[_KEY])
                if header["version"] > FORMAT_VERSION:
                    raise _too_new(f"it has format version {header['version']}")
                arrays = {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118 (not a dictionary)
            file = ModelFile(header["version"], header["model"], arrays)
            if header["sha256"] != file.checksum:
                raise AnatomarkError("it is damaged (its checksum is wrong)", "copy it again")
            return file, _build(migrated(file.version, file.tree, arrays), arrays)
        except AnatomarkError:
            raise
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
            raise AnatomarkError("it is damaged, or is no anatomark model", "give a file that `train` wrote") from error


class _Flattener:
    """Turns values into a tree, and gathers their arrays. One that several parts share is stored once."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._met: dict[int, tuple[str, np.ndarray]] = {}  # holds each array, so that its id is not used again
        self._names = {cls: name for name, cls in REGISTRY.items()}

    def part(self, value: Any, name: str) -> dict[str, Any]:
        cls = REGISTRY[name]
        fields = [field.name for field in dataclasses.fields(cls) if field.init]
        if cls.__module__.startswith("anatomark.") and (name not in SCHEMA or set(fields) != SCHEMA[name].fields):
            raise TypeError(f"the line for {name!r} in model/schema.py must list these fields: {' '.join(fields)}")
        return {"part": name, "fields": {field: self._node(getattr(value, field)) for field in fields}}

    def _node(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            name, _ = self._met.setdefault(id(value), (str(len(self._met)), value))
            self.arrays[name] = np.asarray(value, order="C")
            return {"array": name}
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, tuple | list):
            return [self._node(item) for item in value]
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            return {"entries": {key: self._node(item) for key, item in value.items()}}
        if type(value) in self._names:
            return self.part(value, self._names[type(value)])
        if value is None or isinstance(value, bool | int | float | str):
            return value
        raise AnatomarkError(
            f"a {type(value).__name__} cannot be saved", "make it a dataclass marked with @anatomark.stored"
        )


def _build(tree: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(tree, list | tuple):
        return tuple(_build(item, arrays) for item in tree)
    if not isinstance(tree, dict):
        return tree
    if "array" in tree:
        return arrays[tree["array"]]
    if "entries" in tree:
        return {key: _build(item, arrays) for key, item in dict(tree["entries"]).items()}
    name, fields = tree["part"], dict(tree["fields"])
    if name not in REGISTRY:
        raise AnatomarkError(
            f"it holds a part {name!r} that is not known here", "import the code that defines it first"
        )
    if REGISTRY[name].__module__.startswith("anatomark."):
        if unknown := fields.keys() - SCHEMA[name].fields:
            raise _too_new(f"its part {name!r} has a field {min(unknown)!r}")
        # Every field comes from the file or the schema, and never from a default that a later release may change.
        given = SCHEMA[name].implied | fields
        fields = {field: given[field] for field in SCHEMA[name].fields}
    return REGISTRY[name](**{key: _build(item, arrays) for key, item in fields.items()})


def _too_new(sign: str) -> AnatomarkError:
    return AnatomarkError(f"{sign}, from a newer release", "upgrade anatomark")
