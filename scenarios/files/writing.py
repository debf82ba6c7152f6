"""Writing files whole or not at all."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias
from uuid import uuid4

import numpy as np

StrPath: TypeAlias = str | os.PathLike[str]

FORMAT_VERSION = 1
ARRAY_SUFFIXES = (".npz", ".mat")
PICTURE_SUFFIXES = (".png", ".pdf", ".svg")
MAT_VARIABLE_LIMIT_BYTES = 2**31


def require_known_format(version: Any, source: object, latest: int = FORMAT_VERSION) -> None:
    """Refuse a file that a later release wrote, whose format version is above `latest`."""
    if float(version) > latest:
        raise ValueError(
            f"{source} has format version {float(version):g} and this release reads up to {latest}; upgrade fresnelops"
        )


def check_output(path: Path, suffixes: tuple[str, ...], inputs: tuple[Path, ...] = ()) -> None:
    """Refuse, before any work, a path that cannot be written or that is one of the inputs."""
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise ValueError(f"{path} is the input, and would be replaced; choose another name")
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"cannot tell the format of {path}; end its name in {' or '.join(suffixes)}")
    if path.is_dir():
        raise ValueError(f"{path} is a folder; give the name of a file")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise ValueError(f"cannot write {path}: its folder is missing or read-only; create it, or choose another")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary file name in the same folder, which is renamed to `path` if the block raises no error."""
    temporary = path.with_name(f".{uuid4().hex}{path.suffix}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_variables(path: StrPath, variables: Mapping[str, Any], version: int = FORMAT_VERSION) -> None:
    """Write a `.npz` or a MAT v5 file, in which vectors are columns. Variables that are None are left out."""
    path = Path(path)
    check_output(path, ARRAY_SUFFIXES)
    arrays: dict[str, Any] = {name: np.asarray(value) for name, value in variables.items() if value is not None}
    arrays["format_version"] = np.asarray(version)
    with atomic(path) as temporary, temporary.open("wb") as stream:
        if path.suffix.lower() == ".npz":
            np.savez(stream, **arrays)
            return
        from scipy.io import savemat

        for name, array in arrays.items():
            if array.nbytes >= MAT_VARIABLE_LIMIT_BYTES:
                raise ValueError(f"{name} takes {array.nbytes / 1e9:.1f} GB, more than a MAT file holds; write a .npz")
        # MATLAB rounds whatever is computed from an integer, so counts go as doubles.
        doubled = {name: array.astype(float) for name, array in arrays.items() if array.dtype == np.int64}
        savemat(stream, arrays | doubled, oned_as="column")
