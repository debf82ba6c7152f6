"""A table of results in one form, whether it comes from `load_results` or pandas has read or concatenated it."""

from collections.abc import Sequence
from math import isclose
from typing import Any

import pandas as pd

from fresnelops.solvers.channel.validation import did_you_mean

from .columns import TEXT_COLUMNS
from .description import SCENARIOS
from .table import cell, unshielded

_SAME_POINT = 2e-14  # relative; a spreadsheet keeps 15 significant digits


def tidied(results: pd.DataFrame, varied: Sequence[str] | None = None) -> pd.DataFrame:
    """A copy with a plain index, "" for missing text, one value for each point, and `attrs["varied"]`."""
    for name in ("method", "nmse", *(varied or ())):
        if name not in results:
            raise ValueError(f"the results have no column {name!r}; {did_you_mean(name, map(str, results.columns))}")
    names = list(_varied(results) if varied is None else varied)
    table = results.dropna(how="all").reset_index(drop=True)
    for name in TEXT_COLUMNS:
        texts = table[name].astype(object) if name in table else pd.Series("", table.index, object)
        table[name] = [_text(text) for text in texts]
    for name in names:
        table[name] = _points(table[name])
    try:
        table["nmse"] = table["nmse"].replace("", None).astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"nmse must hold numbers ({error}); read the folder with load_results") from None
    table.attrs = {"varied": names}
    return table


def figure_columns(table: pd.DataFrame) -> list[str]:
    """The numeric columns of a tidied table that hold results, as opposed to those that identify a row."""
    others = {*TEXT_COLUMNS, *table.attrs["varied"], "trial", "format_version"}
    return [
        name
        for name in table.columns
        # pandas gives the name "Unnamed: 0" to an index that was saved with the table.
        if name not in others and not str(name).startswith("Unnamed: ")
        if pd.api.types.infer_dtype(table[name]) in ("floating", "integer", "mixed-integer-float", "boolean")
    ]


def _varied(results: pd.DataFrame) -> list[str]:
    """The settings that were varied, and any setting that the user added as a column to tell sweeps apart.

    In `results.csv` the varied settings lie between `method` and `trial`, and the figures between `trial` and
    `format_version`. A figure may have the name of a setting.
    """

    def between(first: str, last: str) -> list[str]:
        columns = list(results.columns)
        return columns[columns.index(first) + 1 : columns.index(last)] if {first, last} <= {*columns} else []

    known = results.attrs.get("varied", between("method", "trial"))
    settings = {name for scenario in SCENARIOS.values() for name in scenario.model_fields}
    settings.difference_update(between("trial", "format_version"))
    return [name for name in results.columns if name in known or name in settings]


def _text(value: Any) -> str:
    return "" if pd.isna(value) else unshielded(str(value))


def _points(values: pd.Series) -> pd.Series:
    """Numbers that agree to 15 digits take the most precise of their values."""
    if values.dtype.kind in "ib":
        return values
    texts = values.astype(object).map(cell)
    numbers = pd.to_numeric(pd.Series(distinct := sorted(set(texts), key=len, reverse=True)), errors="coerce")
    kept: list[float] = []
    points: dict[str, Any] = {}
    for text, is_number in zip(distinct, numbers.notna(), strict=True):
        if is_number:
            kept.append(number := float(text))
            points[text] = next(other for other in kept if isclose(other, number, rel_tol=_SAME_POINT))
        else:
            points[text] = text or float("nan")
    return texts.map(points).infer_objects()
