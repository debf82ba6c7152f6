import re
from importlib import import_module
from pathlib import Path

import pytest

from fresnelops.operators.testing import assert_same_operator, check_operator


@pytest.fixture
def program(monkeypatch):
    pytest.importorskip("resource", reason="the benchmarks run on Linux and macOS")
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    return import_module("benchmarks.__main__")


def test_each_benchmarked_operator_is_sound_and_equals_its_yardstick(program):
    import_module("benchmarks.recovery")
    catalogue = import_module("benchmarks.catalogue")
    link = catalogue.Link(64)
    for case in catalogue.CASES.values():
        check_operator(case.build(link))
        if case.composed:
            assert_same_operator(case.composed(link), case.build(link))


def test_each_part_has_its_place_on_the_page(program):
    markers = re.findall(r"<!-- (\S+) -->", (program.DOCS / program.PAGE).read_text("utf-8"))
    assert sorted(markers[::2]) == sorted(program.PARTS)
    assert markers[1::2] == ["end"] * len(program.PARTS)


def test_a_part_run_alone_rewrites_only_its_own_table_and_machine(program, monkeypatch, tmp_path):
    text = "<!-- large -->\n\n{}\n<!-- end -->\nProse.\n<!-- large-grids -->\n\nKept.\n\n<!-- end -->\n"
    (page := tmp_path / program.PAGE).write_text(text.format("Old table.\n\nOld machine.\n"), "utf-8")
    monkeypatch.setattr("benchmarks.measure.DOCS", tmp_path)
    monkeypatch.setitem(program.PARTS, "large", lambda: "| 2 × 2 |\n")
    monkeypatch.setattr("sys.argv", ["benchmarks", "--only", "large"])
    program.main()
    assert page.read_text("utf-8") == text.format(f"| 2 × 2 |\n\n{program.machine()}")
