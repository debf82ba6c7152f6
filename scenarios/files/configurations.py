"""Setting files: the RIS coefficients and the combiner that `configure` chose."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fresnelops.solvers import Configuration

from .writing import ARRAY_SUFFIXES, FORMAT_VERSION, StrPath, atomic, check_output, write_variables

SETTING_SUFFIXES = (*ARRAY_SUFFIXES, ".csv")


def save_setting(path: StrPath, chosen: Configuration | Sequence[Configuration]) -> None:
    """Write a configuration, or several stacked along the first axis, with elements in the order of the measurement.

    A `.npz` or `.mat` file has its fields as variables. A `.csv` file has a row for each element of the surface (or
    of an array's combiner), with its code and its coefficient; over a band, that on the middle subcarrier.
    """
    path, single = Path(path), isinstance(chosen, Configuration)
    check_output(path, SETTING_SUFFIXES)
    trials = [chosen] if isinstance(chosen, Configuration) else list(chosen)
    if path.suffix.lower() != ".csv":
        present = [name for name, value in vars(trials[0]).items() if value is not None]
        stacked = {name: np.stack([getattr(each, name) for each in trials]) for name in present}
        write_variables(path, {name: values[0] if single else values for name, values in stacked.items()})
        return
    with atomic(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as stream:
        for trial, each in enumerate(trials):
            columns = ({} if single else {"trial": trial}) | _columns(each) | {"format_version": FORMAT_VERSION}
            rows = np.column_stack(np.broadcast_arrays(*columns.values()))
            np.savetxt(stream, rows, "%.10g", ",", header="" if trial else ",".join(columns), comments="")


def _columns(chosen: Configuration) -> dict[str, Any]:
    values = chosen.by_element
    columns = {"element": np.arange(len(values))} | ({} if chosen.codes is None else {"code": chosen.codes})
    return columns | {"real": values.real + 0.0, "imag": values.imag + 0.0}  # adding zero clears the sign of −0
