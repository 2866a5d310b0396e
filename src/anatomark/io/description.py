"""What a data set's dataset.json says of its channels and labels."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from anatomark.geometry.intensity import Modality
from anatomark.io.blame import reading
from anatomark.io.label_scheme import LabelScheme, chosen
from anatomark.io.tables import column_key, parse_json, read_text
from anatomark.runtime.errors import AnatomarkError

_MR = re.compile(r"(?<![a-z])(mri?|mra|t1|t2|flair|adc|dwi|bssfp|lge)", re.IGNORECASE)
_CT = re.compile(r"(?<![a-z])(cb|micro|u)?cta?(?![a-z])", re.IGNORECASE)
_LABELS_MEND = 'write the labels like {"background": 0, "liver": 1}'


@dataclass(frozen=True)
class Description:
    """`structures` and `channels` are names by number.

    `files` has each case's images and its labels, if they are listed. `landmarks` are the points of RTSTRUCT to learn.
    """

    structures: dict[int, str] = field(default_factory=dict)
    channels: dict[int, str] = field(default_factory=dict)
    scheme: LabelScheme = field(default_factory=LabelScheme)
    files: dict[str, tuple[list[str], str]] = field(default_factory=dict)
    landmarks: tuple[str, ...] | None = None


def modality_of(channel: str) -> Modality | None:
    return "ct" if _CT.search(channel) else "mr" if _MR.search(channel) else None


def read_description(path: Path) -> Description:
    with reading(path):
        document = parse_json(read_text(path))
        if not isinstance(document, dict):
            raise AnatomarkError("it is not a JSON object", 'write it like {"labels": {"liver": 1}}')
        document = {column_key(key): value for key, value in document.items() if value is not None}
        channels = document.get("channel_names", document.get("modality", {}))
        if not isinstance(channels, dict):
            channels = dict(enumerate(_as_list(channels)))
        parts = _parts(document.get("labels", {}))
        ignored = parts.pop("ignore", (None,))[0]
        structures = _structures(parts, document.get("regions_class_order"))
        regions = {value: parts[name] for value, name in structures.items() if parts[name] != (value,)}
        return Description(
            structures,
            dict(
                sorted((int(number), str(name).strip()) for number, name in channels.items() if str(number).isdecimal())
            ),
            LabelScheme(regions, ignored, _aliases(document.get("aliases", {}), structures)),
            _files(document.get("dataset")),
            tuple(map(str, _as_list(points))) if isinstance(points := document.get("landmarks"), list | str) else None,
        )


def label_values(labels: Any) -> dict[int, str]:
    """{value: name} without the background, from nnU-Net's {name: value} or the Decathlon's {value: name}."""
    return _structures(_parts(labels), None)


def _parts(labels: Any) -> dict[str, tuple[int, ...]]:
    """The values in the label maps that make up each structure: several for one of nnU-Net's regions."""
    if not isinstance(labels, dict):
        raise AnatomarkError("its labels are not a JSON object", _LABELS_MEND)
    parts: dict[str, tuple[int, ...]] = {}
    for name, values in labels.items():
        if name.isdecimal() and isinstance(values, str) and not values.isdecimal():
            name, values = values, name
        texts = [str(value).removesuffix(".0") for value in _as_list(values)]
        if not all(text.isdecimal() and len(text) < 10 for text in texts):
            raise AnatomarkError(f"the label {name!r} has no whole number for its value", _LABELS_MEND)
        if name in parts:
            raise AnatomarkError("two labels have the same name", "give each its own")
        parts[name] = tuple(sorted(set(map(int, texts)) - {0}))
    return {name: values for name, values in parts.items() if values}


def _structures(parts: Mapping[str, tuple[int, ...]], order: Any) -> dict[int, str]:
    """A region takes its value in nnU-Net's `order`, or else one of its own that no smaller region has taken."""
    owners: dict[tuple[int, ...], str] = {}
    for name, values in parts.items():
        if owners.setdefault(values, name) != name:
            raise AnatomarkError(f"{owners[values]!r} and {name!r} have the same value", "give each its own")
    usable = isinstance(order, list) and all(isinstance(value, int) and 0 < value < 10**9 for value in order)
    if usable and len(set(order)) == len(order) == len(parts):
        return dict(sorted(zip(order, parts, strict=True)))
    structures: dict[int, str] = {}
    spare = count(max(map(max, owners), default=0) + 1)
    for values in sorted(owners, key=len):
        structures[next((value for value in values if value not in structures), 0) or next(spare)] = owners[values]
    return dict(sorted(structures.items()))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _files(cases: Any) -> dict[str, tuple[list[str], str]]:
    if not isinstance(cases, dict):
        return {}
    if not all(isinstance(files, dict) and isinstance(files.get("images"), list) for files in cases.values()):
        mend = 'write it like {"a": {"images": ["a/scan.nii.gz"], "label": "a/mask.nii.gz"}}'
        raise AnatomarkError("its key 'dataset' does not list each case's images", mend)
    return {case: (list(map(str, files["images"])), str(files.get("label") or "")) for case, files in cases.items()}


def _aliases(aliases: Any, structures: Mapping[int, str]) -> dict[int, tuple[str, ...]]:
    if not isinstance(aliases, dict):
        raise AnatomarkError("its aliases are not a JSON object", 'write them like {"liver": ["Leber", "liver_*"]}')
    return {
        value: tuple(map(str, _as_list(others)))
        for name, others in aliases.items()
        for value in chosen(structures, [name])
    }
