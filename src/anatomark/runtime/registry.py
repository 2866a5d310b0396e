"""The registry of classes that a model file may hold."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T", bound=type)

REGISTRY: dict[str, type] = {}


def stored(name: str) -> Callable[[T], T]:
    """Let a dataclass be saved in a model file under `name`.

    Its fields may be arrays, numbers, text, None, other stored dataclasses, and tuples or text-keyed
    dictionaries of these. Loading builds only classes registered here, so a file cannot run code.
    """

    def register(cls: T) -> T:
        REGISTRY[name] = cls
        return cls

    return register
