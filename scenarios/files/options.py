"""A method's option that is an array, such as a covariance, given by the name of a file."""

import hashlib
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

from fresnelops.operators.arrays import Array

from .reading import VariableFile

_REFERENCE = re.compile(r"(.+\.(?:npz|mat))(?::([\w.]+))?", re.IGNORECASE)


def array_option(option: str, reference: Any, folders: Iterable[Path]) -> Array:
    """Load FILE:VARIABLE, or the variable of FILE that has the option's name. FILE is looked for in `folders`."""
    if not (located := _located(reference, folders)):
        raise ValueError(
            f"{option} cannot be {reference!r}; name a .npz or .mat file that has this variable, or FILE:VARIABLE"
        )
    path, variable = located
    return _read(path.absolute(), path.stat().st_mtime_ns if path.exists() else 0, variable or option)


def with_contents(value: Any, folders: Iterable[Path]) -> Any:
    """An option as a sweep records it: where it names a file of arrays, with the digest of that file."""
    paths = named_files([value], folders)
    return f"{value} {digest(paths[0])}" if paths and paths[0].is_file() else value


def named_files(values: Iterable[Any], folders: Iterable[Path]) -> list[Path]:
    """The files of arrays that these options name."""
    return [located[0] for value in values if (located := _located(value, folders))]


def digest(path: Path) -> str:
    """The SHA-256 hash of a file's contents."""
    with path.open("rb") as stream:
        return f"sha256:{hashlib.file_digest(stream, 'sha256').hexdigest()}"


def _located(reference: Any, folders: Iterable[Path]) -> tuple[Path, str | None] | None:
    if not (isinstance(reference, str) and (parts := _REFERENCE.fullmatch(reference))):
        return None
    paths = [folder / Path(parts[1]).expanduser() for folder in folders] or [Path(parts[1]).expanduser()]
    return next((path for path in paths if path.exists()), paths[0]), parts[2]


@lru_cache(maxsize=2)
def _read(path: Path, changed_ns: int, variable: str) -> Array:
    """`changed_ns` only keys the cache, which spares every trial of a sweep the reading."""
    file = VariableFile(path)
    return file.load(file.require(variable))
