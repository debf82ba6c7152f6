"""`results.csv` as rows of text, so that the rows and columns that users add to it are kept."""

import csv
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from io import StringIO
from pathlib import Path
from typing import Any, TypeAlias

from ..files.writing import atomic, require_known_format
from ..simulation.geometry import DISTANCES, single_distance
from .columns import FIGURES, RESERVED, TEXT_COLUMNS
from .spreadsheets import is_ambiguous, restored, split_lines, uses_decimal_commas, with_decimal_point

TextRow: TypeAlias = dict[str, str]

_FORMULA = re.compile(r"'*[=+\-@]")


def cell(value: Any) -> str:
    """A value as text that reads back exactly, and that is the same for 10, 10.0 and "10.0"."""
    if isinstance(value, list | tuple):
        return "x".join(map(cell, value))
    if str(value).lower() in ("true", "false"):
        return str(value).lower()
    try:
        return repr(float(value) + 0.0).removesuffix(".0").replace("nan", "")
    except (TypeError, ValueError):
        return str(value)


def shielded(text: str) -> str:
    """Text that a spreadsheet would run as a formula, behind an apostrophe."""
    return f"'{text}" if _FORMULA.match(text) and not _is_number(text) else text


def as_lines(columns: Sequence[str], rows: Iterable[TextRow]) -> str:
    lines = StringIO()
    csv.writer(lines, lineterminator="\n").writerows([shielded(row.get(name, "")) for name in columns] for row in rows)
    return lines.getvalue()


def write_table(path: Path, columns: Sequence[str], rows: Iterable[TextRow]) -> None:
    with atomic(path) as temporary:
        temporary.write_text(as_lines(columns, [{name: name for name in columns}, *rows]), "utf-8", newline="")


def read_table(
    path: Path, varied: Mapping[str, Sequence[Any]], own_methods: Collection[str], metrics: Collection[str] = ()
) -> tuple[list[str], list[TextRow]]:
    """The columns and the checked rows, as the sweep wrote them or as a spreadsheet saved them.

    `varied` has the values of each varied setting, and `metrics` the further columns that hold numbers. A last row of
    one of `own_methods` that was cut short is dropped.
    """
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    lines = [(number, list(map(unshielded, line))) for number, line in split_lines(text)]
    columns = _columns(path, lines.pop(0)[1] if lines else [], varied)
    if lines and not text.endswith("\n") and _cut_short(lines[-1][1], columns, own_methods):
        lines.pop()
    numeric = [name for name in (*varied, "trial", *FIGURES, *metrics, "format_version") if name in columns]
    rows = [dict(zip(columns, line, strict=False)) for _, line in lines]
    decimal_commas = uses_decimal_commas([row.get(name, "") for row in rows for name in numeric])
    points = {name: [_point_cell(name, cell(value)) for value in values] for name, values in varied.items()}
    for (number, line), row in zip(lines, rows, strict=True):
        unclear = next((name for name in numeric if is_ambiguous(row.get(name, ""), decimal_commas)), None)
        if any(line[len(columns) :]):
            fault: str | None = "has more cells than there are columns"
        elif unclear:
            fault = f"has {unclear} {row[unclear]}, where the mark may separate either thousands or decimals"
        else:
            _normalise(row, points, decimal_commas)
            fault = _fault(row, points, [name for name in numeric if name not in (*varied, "converged")])
        if fault:
            raise ValueError(f"line {number} of {path} {fault}; correct or remove it")
        require_known_format(row.get("format_version") or 0, path)
    return columns, rows


def _columns(path: Path, header: list[str], varied: Iterable[str]) -> list[str]:
    while header and not header[-1]:
        header.pop()
    columns = [name.lower() if name.lower() in (*RESERVED, *varied) else name for name in header]
    if missing := [name for name in ("method", *varied, "nmse") if name not in columns]:
        raise ValueError(f"{path} has no column {missing[0]!r}; keep the names of the columns in its first line")
    if repeated := [name for name in columns if columns.count(name) > 1]:
        raise ValueError(f"{path} has two columns named {repeated[0]!r}; give each column a name of its own")
    return columns


def _cut_short(line: list[str], columns: list[str], own_methods: Iterable[str]) -> bool:
    """Whether a kill interrupted the writing of this line. A whole one ends with its format version."""
    if any(line[columns.index("format_version") if "format_version" in columns else len(columns) - 1 :]):
        return False
    start = line[columns.index("method") :] or [""]
    if "format_version" not in columns and len(line) >= len(columns):
        return False
    return any(name.startswith(start[0].lstrip("'")) if len(start) == 1 else name == start[0] for name in own_methods)


def _normalise(row: TextRow, points: Mapping[str, list[str]], decimal_commas: bool) -> None:
    row |= {name: text.replace("\N{MINUS SIGN}", "-") for name, text in row.items() if name in points}
    if decimal_commas:
        row |= {name: with_decimal_point(text) for name, text in row.items() if name not in TEXT_COLUMNS}
    for name in points.keys() & row.keys():
        row[name] = _point_cell(name, cell(restored(row[name], points[name], bool(row.get("format_version")))))
    if "trial" in row:
        row["trial"] = cell(row["trial"])


def _point_cell(name: str, text: str) -> str:
    """Folders also hold the single distance 5 as the interval 5x5."""
    return cell(single_distance(text.split("x"))) if name in DISTANCES else text


def _fault(row: TextRow, points: Mapping[str, list[str]], numeric: Iterable[str]) -> str | None:
    for name in ("method", *points, *(() if row.get("error") else ("nmse",))):
        if not row.get(name):
            return f"has no {name}"
    for name, values in points.items():
        plain = all(_is_number(value) or value in ("true", "false") for value in values)
        if row.get("format_version") and plain and not (row[name] in values or _is_number(row[name])):
            return f"has {name} {row[name]!r}, which is none of the sweep's values ({', '.join(values)})"
    for name in numeric:
        if row.get(name) and not _is_number(row[name]):
            return f"has {name} {row[name]!r}, which is not a number"
    if not row.get("error") and not float(row["nmse"]) >= 0:
        return f"has nmse {row['nmse']}, which must be a linear ratio and not decibels"
    return None


def unshielded(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
