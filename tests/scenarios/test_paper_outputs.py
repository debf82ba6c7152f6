"""Summaries, LaTeX tables and plots of a sweep's folder, whose rows are written here so that their values are known."""

import io
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from fresnelops.scenarios import load_results, plot_sweep, summarise
from fresnelops.scenarios.sweeps.latex import escaped
from fresnelops.scenarios.sweeps.method_styles import method_styles
from fresnelops.solvers import METHODS

ODD = r"_my $x^2$ & 50% #1 {a}\b ~ <λ> [é]--"


def write_folder(folder, rows, **vary):
    table = pd.DataFrame(rows)
    methods = {name: {"use": name, "options": {}} for name in table["method"]}
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "sweep.json").write_text(
        json.dumps({"format_version": 1, "title": "", "vary": vary, "methods": methods})
    )
    table.assign(format_version=1).to_csv(Path(folder, "results.csv"), index=False)
    return Path(folder)


@pytest.fixture
def folder(tmp_path):
    """Two trials at two points. The odd label fails once, `omp` once finds no position, and `crb` has only an NMSE."""
    rows = []
    for snr_db in (1 / 3, 10):
        for trial in (0, 1):
            point = {"snr_db": snr_db, "trial": trial}
            figures = {"nmse": 0.01, "rate": 2 + 2 * trial, "rate_true": 5 + trial, "position_error": 1 + 6 * trial}
            figures |= {"position_bound": 0.1 + 0.6 * trial, "my/score": trial}
            rows += [{"method": name, **point, **figures} for name in (ODD, "omp")]
            rows.append({"method": "crb", **point, "nmse": 0.001})
    rows[0] = {"method": ODD, "snr_db": 1 / 3, "trial": 0, "error": "RuntimeError: no"}
    rows[1]["position_error"] = np.nan
    return write_folder(tmp_path / "out", rows, snr_db=[1 / 3, 10])


@pytest.fixture
def figures(monkeypatch):
    """The figures that get saved, laid out but not rendered."""
    saved = []

    def save(figure, path, **_):
        path.touch()
        if figure not in saved:
            figure.draw_without_rendering()
            saved.append(figure)

    monkeypatch.setattr(Figure, "savefig", save)
    return saved


def legend_labels(axes):
    return [" ".join(text.get_text().split()) for text in axes.get_legend().get_texts()]


def test_each_column_is_summarised_by_its_own_rule(folder):
    summary = summarise(load_results(folder)).set_index(["method", "snr_db"])
    columns = ["rate", "rate_true", "position_error", "position_bound", "my/score"]
    assert list(summary.loc[("omp", 10), columns]) == pytest.approx([3, 5.5, 5, 0.5, 0.5])
    assert list(summary.loc[(ODD, 1 / 3), columns]) == pytest.approx([2, 6, 7, 0.7, 1])


def test_a_table_that_pandas_read_or_concatenated_has_the_same_summary(folder):
    columns = ["method", "snr_db", "trials", "failures", "nmse_db", "rate"]
    expected, read = summarise(load_results(folder))[columns], pd.read_csv(folder / "results.csv")
    pd.testing.assert_frame_equal(summarise(read)[columns], expected, check_dtype=False)

    rounded = pd.read_csv(io.StringIO(read.to_csv(float_format="%.15g") + ",,,\n"))
    doubled = summarise(pd.concat([rounded, load_results(folder)]))
    pd.testing.assert_frame_equal(doubled[columns], expected.assign(trials=4, failures=2 * expected["failures"]))
    assert not doubled.filter(like="Unnamed").columns.size


def test_concatenated_sweeps_are_told_apart_by_added_columns(folder):
    results = load_results(folder)
    both = pd.concat([results.assign(pilots=8, site="a"), results.assign(pilots=16, site="b")])
    assert list(summarise(both)["pilots"]) == [8] * 6 + [16] * 6
    assert list(summarise(both, ["site"])["trials"]) == [4] * 6
    assert summarise(pd.DataFrame({"method": "m", "nmse": [0.1, 0.1]}))["nmse_db"].item() == -10
    with pytest.raises(ValueError, match="did you mean 'site'"):
        summarise(both, ["sites"])


def test_references_are_drawn_and_what_is_missing_is_counted(folder, figures):
    plot_sweep(folder, "rate", "ieee")
    plot_sweep(folder, "position_error", "ieee")
    rate, position = (figure.axes[0] for figure in figures)
    assert legend_labels(rate) == [f"{ODD} (1 failed)", "omp", "True channel"]
    assert legend_labels(position) == [f"{ODD} (1 failed)", "omp (1 without a value)", "Cramér-Rao bound"]
    for axes, reference in (rate, 5.5), (position, 0.5):
        (line,) = (line for line in axes.lines if line.get_color() == "black")
        np.testing.assert_allclose(line.get_xydata(), [(1 / 3, reference), (10, reference)])


def test_skipped_trials_are_counted_in_the_report_the_legend_and_the_table(run, folder, figures):
    record = json.loads((folder / "sweep.json").read_text())
    (folder / "sweep.json").write_text(json.dumps(record | {"skipped_trials": 2}))
    printed = run(f"plot {folder} --style ieee")
    for text in (
        printed,
        figures[0].axes[0].get_legend().get_title().get_text(),
        (folder / "summary.tex").read_text("utf-8"),
    ):
        assert "2 trials skipped" in text


def test_the_ieee_figure_is_one_column_wide_with_embedded_serif_fonts(run, folder):
    assert re.search(r"omp .* 0\.500 ", run(f"plot {folder} --metric my/score --style ieee"))
    pdf = (folder / "my_score.pdf").read_bytes()
    assert re.search(rb"/MediaBox \[ 0 0 252 ", pdf)
    assert (b"/FontFile2" in pdf, b"STIXGeneral" in pdf, b"/Type3" in pdf, b"/Image " in pdf) == (
        True,
        True,
        False,
        False,
    )


@pytest.mark.parametrize("count", [3, 9])
def test_the_legend_is_inside_and_covers_no_curve(tmp_path, figures, count):
    rng = np.random.default_rng(0)
    rows = [
        {"method": name, "paths": paths, "nmse": rng.random()} for name in list(METHODS)[:count] for paths in range(9)
    ]
    plot_sweep(write_folder(tmp_path, rows, paths=list(range(9))), style="ieee")
    axes = figures[0].axes[0]
    legend, frame = axes.get_legend().get_window_extent(), axes.get_window_extent()
    np.testing.assert_array_equal(Bbox.union([legend, frame]).extents, frame.extents)
    for line in axes.lines:
        assert not line.get_transform().transform_path(line.get_path()).intersects_bbox(legend.padded(3), filled=False)


def test_a_method_keeps_its_style_and_differs_from_the_others_in_grey():
    own = [f"mine {number}" for number in range(12)]
    together = method_styles([*METHODS, *own], {})
    for name in ("omp", *own):
        alone = method_styles([name], {})[name]
        assert (alone["color"], alone["marker"]) == (together[name]["color"], together[name]["marker"])
    assert len({str(style | {"color": "grey"}) for style in together.values()}) == len(together)
    assert method_styles(["Greedy"], {"Greedy": {"use": "omp", "options": {}}})["Greedy"] == together["omp"]
    proposed = method_styles(["Proposed"], {})["Proposed"]  # as another process gave it
    assert (proposed["color"], proposed["marker"]) == ("#C1121F", "o")


@pytest.mark.parametrize("style", ["default", "ieee"])
@pytest.mark.parametrize("vary", [{}, {"snr_db": [0]}])
def test_a_sweep_without_a_finite_value_is_still_plotted(tmp_path, figures, style, vary):
    point = {name: values[0] for name, values in vary.items()}
    rows = [{"method": "omp", **point, "error": "no"}, {"method": "crb", **point, "nmse": np.inf}]
    plot_sweep(write_folder(tmp_path, rows, **vary), style=style)
    texts = {text.get_text() for text in figures[0].findobj(lambda artist: hasattr(artist, "get_text"))}
    assert {"omp (1 failed)", "crb (infinite at 1 point)"} <= texts


def test_the_latex_table_has_the_values_and_marks_failures(folder, figures):
    plot_sweep(folder, "rate")
    table = (folder / "summary-rate.tex").read_text("utf-8")
    assert rf"{escaped(ODD)} & ${{2.00}}^{{\dagger}}$ & $3.00$ \\" in table
    assert r"True channel & $5.50$ & $5.50$ \\" in table
    assert escaped(r"[a_b] 5% \x $λ--") == r"{[}a\_b{]} 5\% \textbackslash{}x \$$\lambda$-{}-"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_table_compiles(folder, figures):
    plot_sweep(folder, "position_error")
    paper = r"\documentclass{article}\begin{document}\input{summary-position_error}\end{document}"
    (folder / "paper.tex").write_text(paper)
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--metric rates", "did you mean 'rate'"),
        ("--metric error", "does not hold numeric results"),
        ("--metric seconds", "no method of this sweep has a value"),
        ("--style iee", "choose default or ieee"),
    ],
)
def test_a_metric_or_style_that_cannot_be_drawn_is_refused(run, folder, words, message):
    assert message in run(f"plot {folder} {words}", fails=True)
