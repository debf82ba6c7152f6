"""What a spreadsheet changes when it saves `results.csv`, and how the original values are recovered."""

import csv
import re
from collections.abc import Collection, Sequence
from decimal import Decimal, InvalidOperation
from io import StringIO
from math import isclose

_COMMA_DECIMAL = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ",."}
_SAME_VALUE = 1e-8  # relative; a spreadsheet's general format shows about nine digits


def split_lines(text: str) -> list[tuple[int, list[str]]]:
    """The lines that are not blank, each with its number, split at the separator that the header uses."""
    text = re.sub(r"\Asep=.(?=\n)", "", text)  # Excel's own line that names the separator
    header = next((line for line in text.splitlines() if line.strip(',;\t" ')), "")
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(StringIO(text), delimiter=max(",;\t", key=header.count), skipinitialspace=True)
    lines = [(reader.line_num, [value.strip() for value in line]) for line in reader]
    return [(number, line) for number, line in lines if any(line)]


def uses_decimal_commas(cells: Collection[str]) -> bool:
    """Whether any cell, such as 0,25, can only be a number with a decimal comma."""
    return any(_COMMA_DECIMAL.fullmatch(text) and not _GROUPED[","].fullmatch(text) for text in cells if "," in text)


def with_decimal_point(text: str) -> str:
    """A cell with its number as Python reads it. Other text is unchanged."""
    return text.replace(",", ".") if _COMMA_DECIMAL.fullmatch(text) else text


def is_ambiguous(text: str, decimal_commas: bool) -> bool:
    """Whether the mark in a number such as 1,024 may separate thousands as well as decimals."""
    return bool(_GROUPED["." if decimal_commas else ","].fullmatch(text))


def restored(text: str, values: Sequence[str], own_row: bool) -> str:
    """The value of a varied setting that a cell stands for, after a spreadsheet has rounded it.

    A row that the sweep wrote had one of `values`, so rounding to any number of digits is undone if only one fits.
    """
    if text in values:
        return text
    if "-inf" in values and text.startswith(("#", "=-inf")):  # Excel takes -inf for a formula, and saves its error
        return "-inf"
    if (number := _finite(text)) is None:
        return text
    known = {value: other for value in values if (other := _finite(value)) is not None}
    fitting = [value for value, other in known.items() if isclose(number, other, rel_tol=_SAME_VALUE)]
    if own_row and not fitting:
        half_digit = Decimal(5).scaleb(int(number.as_tuple().exponent) - 1)
        fitting = [value for value, other in known.items() if abs(number - other) <= half_digit]
    nearest = min(fitting, key=lambda value: abs(number - known[value]), default=text)
    return nearest if len(fitting) == 1 or (fitting and isclose(number, known[nearest], rel_tol=1e-14)) else text


def _finite(text: str) -> Decimal | None:
    try:
        return number if (number := Decimal(text)).is_finite() else None
    except InvalidOperation:
        return None
