"""`results.csv` as rows of text, so that what users add to it is kept as they wrote it."""

import csv
import re
from collections.abc import Iterable, Sequence
from io import StringIO
from pathlib import Path
from typing import Any, TypeAlias

from ..files.writing import atomic, require_known_format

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


def read_table(path: Path, varied: Sequence[str], own_methods: Iterable[str]) -> tuple[list[str], list[TextRow]]:
    """The columns and the checked rows. A last row of one of `own_methods` that was cut short is dropped."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(StringIO(text), skipinitialspace=True)
    lines = [(reader.line_num, [_unshielded(value.strip()) for value in line]) for line in reader]
    (_, columns), *lines = [(number, line) for number, line in lines if any(line)] or [(0, [])]
    if missing := [name for name in ("method", *varied, "nmse") if name not in columns]:
        raise ValueError(f"{path} has no column {missing[0]!r}; keep its first line, and commas between the columns")
    if lines and not text.endswith("\n") and not any(lines[-1][1][len(columns) - 1 :]):
        start = lines[-1][1][columns.index("method") :] or [""]
        if any(name.startswith(start[0].lstrip("'")) if len(start) == 1 else name == start[0] for name in own_methods):
            lines.pop()
    rows = []
    for number, line in lines:
        row = dict(zip(columns, line, strict=False))
        if fault := "has more cells than there are columns" if any(line[len(columns) :]) else _fault(row, varied):
            raise ValueError(f"line {number} of {path} {fault}; correct or remove it")
        require_known_format(row.get("format_version") or 0, path)
        rows.append(row | {name: cell(row[name]) for name in (*varied, "trial") if name in row})
    return columns, rows


def _fault(row: TextRow, varied: Sequence[str]) -> str | None:
    for name in ("method", *varied, *(() if row.get("error") else ("nmse",))):
        if not row.get(name):
            return f"has no {name}"
    for name in ("trial", "nmse", "seconds", "iterations", "visibility_error", "beamforming_gain", "format_version"):
        if row.get(name) and not _is_number(row[name]):
            return f"has {name} {row[name]!r}, which is not a number with a decimal point"
    if not row.get("error") and not float(row["nmse"]) >= 0:
        return f"has nmse {row['nmse']}, which must be a linear ratio and not decibels"
    return None


def _unshielded(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
