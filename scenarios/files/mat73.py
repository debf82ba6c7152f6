"""MAT files of version 7.3, which are HDF5 files with every shape reversed."""

from functools import partial
from math import prod
from pathlib import Path

import h5py
import numpy as np

from fresnelops.operators.arrays import Array

from .catalogue import Allowance, Catalogue, RefusedError, refusal


def mat73_catalogue(path: Path, allowance: Allowance) -> Catalogue:
    """The variables of the file."""
    found: Catalogue = {}

    def add(key: str, item: h5py.HLObject) -> None:
        name = key.replace("/", ".")
        if key.startswith("#") or "MATLAB_sparse" in item.parent.attrs:
            return
        if "MATLAB_sparse" in item.attrs:
            found[name] = refusal(name, "a sparse matrix", "save full() of it, or use -v7")
        elif isinstance(item, h5py.Dataset):
            found[name] = partial(_load, path, key, allowance)

    with h5py.File(path, "r", locking=False) as file:
        file.visititems(add)  # which follows no link to another file
    return found


def _load(path: Path, key: str, allowance: Allowance) -> Array:
    with h5py.File(path, "r", locking=False) as file:
        dataset = file[key]
        if dataset.dtype.hasobject or "MATLAB_object_decode" in dataset.attrs or dataset.external or dataset.is_virtual:
            return refusal(key.replace("/", "."), "a cell array, struct array or object")()
        if dataset.attrs.get("MATLAB_empty"):
            return np.zeros((0, 0))
        allowance.spend(key, prod(dataset.shape) * dataset.dtype.itemsize)
        if dataset.dtype.names == ("real", "imag"):
            part = np.dtype(np.float32 if dataset.dtype["real"].char == "f" else np.float64)
            values = np.empty(dataset.shape, [("real", part), ("imag", part)])
            dataset.read_direct(values)
            return values.view(np.promote_types(part, np.complex64)).T
        if dataset.dtype.names:
            raise RefusedError(f"{key} is a table of {', '.join(dataset.dtype.names)}; save a plain array")
        values = np.asarray(dataset[()]).T
        if dataset.attrs.get("MATLAB_class") in (b"char", "char"):
            return np.array(values.astype("<u2").tobytes().decode("utf-16-le", "replace"))
        return values
