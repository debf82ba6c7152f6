"""A metric of a sweep as a LaTeX `tabular`, which needs no package."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from math import ceil, isnan
from typing import Any

import pandas as pd

from .curves import Curve, describe_panel
from .quantities import Quantity, setting_label

_MOST_VALUES = 5  # side by side, which with short labels fit one column of a two-column paper
_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*`"},  # which would join a preceding \\, ! or ?
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r'\texttt{"}',
    **{"−": "$-$", "≤": r"$\leq$", "≥": r"$\geq$", "≈": r"$\approx$", "∞": r"$\infty$", "ℓ": r"$\ell$"},
    **{digit: rf"\textsubscript{{{value}}}" for value, digit in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    **{digit: rf"\textsuperscript{{{value}}}" for value, digit in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    # pdfLaTeX reads accented Latin letters, and has Greek ones only in mathematics.
    **{
        letter: f"$\\{name.capitalize() if letter.isupper() else name}$"
        for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
        if (name := unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda"))
    },
}


def escaped(text: str) -> str:
    """LaTeX source that prints this text as it is."""
    source = "".join(_ESCAPES.get(character, character) for character in unicodedata.normalize("NFC", text))
    return re.sub(r"-(?=-)", "-{}", " ".join(source.split()))  # two hyphens would become a dash


def latex_table(
    curves: Sequence[Curve],
    shown: Quantity,
    along: str | None,
    values: Sequence[Any],
    panels: Sequence[dict[str, Any]],
    notes: Sequence[str],
) -> str:
    """A row for each curve, a column for each of the `values` of the setting `along`, and a block for each panel.

    More than five values continue in a block below. `notes` go under the table, with those on failed trials.
    """
    width = ceil(len(values) / ceil(len(values) / _MOST_VALUES)) if along else 1

    def spanning(text: str) -> str:
        return rf"\multicolumn{{{width + 1}}}{{l}}{{{text}}} \\"

    def row(name: str, cells: list[str]) -> str:
        return " & ".join([escaped(name), *cells, *[""] * (width - len(cells))]) + r" \\"

    lines = [rf"\begin{{tabular}}{{l{'r' * width}}}", r"\hline"]
    lines.append(rf" & \multicolumn{{{width}}}{{c}}{{{escaped(shown.label)}}} \\")
    for panel in panels:
        if panel:
            lines.append(spanning(escaped(describe_panel(panel))))
        for start in range(0, len(values), width) if along else [0]:
            columns = [panel | {along: value} for value in values[start : start + width]] if along else [panel]
            if along:
                lines.append(row(setting_label(along), [_heading(column[along]) for column in columns]))
            lines.append(r"\hline")
            lines += [row(curve.name, [_figure(curve.at(column), shown) for column in columns]) for curve in curves]
            lines.append(r"\hline")
    lines += [spanning(rf"\footnotesize {note}") for note in (*_footnotes(curves, shown), *map(escaped, notes))]
    return "\n".join([*lines, r"\end{tabular}", ""])


def _heading(value: Any) -> str:
    return escaped(value) if isinstance(value, str) else f"${_number(value, 'g')}$"


def _figure(rows: pd.DataFrame, shown: Quantity) -> str:
    if rows.empty:
        return "--"
    point = rows.iloc[0]
    marks = r"\dagger" * bool(point["failures"]) + r"\ddagger" * bool(point["missing"])
    number = _number(point["value"], shown.format)
    return f"${{{number}}}^{{{marks}}}$" if marks else f"${number}$"


def _number(value: float, format: str) -> str:
    if isnan(value):
        return r"\mbox{--}"
    text = f"{value:z{format}}".removesuffix(".").replace("inf", r"\infty")
    return re.sub(r"e\+?(-?)0*(\d+)", r"\\times 10^{\1\2}", text)


def _footnotes(curves: Sequence[Curve], shown: Quantity) -> Iterator[str]:
    if any(curve.points["failures"].any() for curve in curves):
        yield rf"$^\dagger$Failed trials {'are left out' if shown.failed is None else 'count as a zero estimate'}."
    if any(curve.points["missing"].any() for curve in curves):
        yield r"$^\ddagger$Trials without a value are left out."
