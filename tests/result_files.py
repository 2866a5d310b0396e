"""Looking into a folder of predictions."""

import csv


def contents(folder):
    """Every visible file's bytes, by its path within `folder`."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {path.as_posix(): (folder / path).read_bytes() for path in paths if not path.parts[0].startswith(".")}


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def cases(folder):
    return sorted({row["case"] for row in rows(folder / "landmarks.csv")})
