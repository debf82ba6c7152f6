"""Result files: an estimate's fields as variables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fresnelops.operators.arrays import Array
from fresnelops.solvers import Estimate, Path

from .writing import StrPath, write_variables

PATH_FIELDS = (
    "angle",
    "vertical_angle",
    "curvature",
    "user_angle",
    "user_vertical_angle",
    "range_m",
    "azimuth",
    "elevation",
    "bs_angle",
    "bs_vertical_angle",
    "delay_s",
    "gain",
)
_SCALARS = ("noise_variance", "expected_nmse", "nmse_bound", "diffuse_share", "converged", "iterations")
_WHERE_FOUND = {"direct_path": 0, "pilot_phases": 0, "element_gains": 1}  # with the value in trials that have none


def save_result(path: StrPath, result: Estimate | Sequence[Estimate], *, batch_axis: int = 0, **extra: Any) -> None:
    """Write an estimate, or several stacked along `batch_axis`, as a `.npz` or `.mat` file, with `extra` variables."""
    results = [result] if isinstance(result, Estimate) else list(result)

    def joined(values: list[Any], axis: int = 0) -> Any:
        return values[0] if isinstance(result, Estimate) else np.stack(values, min(axis, np.ndim(values[0])))

    variables = {"channel": joined([each.channel for each in results], batch_axis)}
    variables |= {name: joined([getattr(each, name) for each in results]) for name in _SCALARS}
    for name, neutral in _WHERE_FOUND.items():
        values = [getattr(each, name) for each in results]
        if found := [value for value in values if value is not None]:
            filled = [np.full_like(found[0], neutral) if value is None else value for value in values]
            variables[name] = joined(filled, -1 if batch_axis % variables["channel"].ndim else 0)
    if dead := [(trial, element) for trial, each in enumerate(results) for element in each.dead_elements]:
        variables["dead_elements"] = np.array(dead)[:, 1] if isinstance(result, Estimate) else np.array(dead)
    if isinstance(result, Estimate) and result.spectrum:  # the spectra of a batch differ in shape
        variables |= {f"spectrum_{name}": values for name, values in vars(result.spectrum).items()}
    trials = [trial for trial, each in enumerate(results) for _ in each.paths]
    paths = [path for each in results for path in each.paths]
    regions, region_of_path = distinct_regions(paths)
    columns = {} if isinstance(result, Estimate) else {"trial": np.array(trials, dtype=int)}
    columns |= _path_columns(paths) | {"region": np.array(region_of_path, dtype=int)}
    table = np.rec.fromarrays(list(columns.values()), dtype=[(name, column.dtype) for name, column in columns.items()])
    write_variables(path, variables | {"paths": table, "visibility": regions} | extra)


def distinct_regions(paths: Sequence[Path]) -> tuple[Array, list[int]]:
    """Each distinct visibility region (regions × elements, single precision), and the region of each path."""
    index: dict[bytes, int] = {}
    region_of_path = [index.setdefault(np.asarray(path.visibility, "f").tobytes(), len(index)) for path in paths]
    return np.frombuffer(b"".join(index), "f").reshape(len(index), -1 if index else 0), region_of_path


def _path_columns(paths: Sequence[Path]) -> dict[str, Array]:
    columns = {}
    for name in PATH_FIELDS:
        values, errors = [getattr(path, name) for path in paths], [path.standard_errors.get(name) for path in paths]
        if name in ("angle", "curvature", "gain") or any(value is not None for value in values):
            columns[name] = np.array(values, dtype=complex if name == "gain" else float)
        if any(error is not None for error in errors):
            columns[f"{name}_error"] = np.array(errors, dtype=float)
    return columns
