from importlib import import_module
from pathlib import Path

import pytest

from fresnelops.operators.testing import assert_same_operator, check_operator


def test_each_benchmarked_operator_is_sound_and_equals_its_yardstick(monkeypatch):
    pytest.importorskip("resource", reason="the benchmarks run on Linux and macOS")
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    import_module("benchmarks.__main__")
    import_module("benchmarks.recovery")
    catalogue = import_module("benchmarks.catalogue")
    link = catalogue.Link(64)
    for case in catalogue.CASES.values():
        check_operator(case.build(link))
        if case.composed:
            assert_same_operator(case.composed(link), case.build(link))
