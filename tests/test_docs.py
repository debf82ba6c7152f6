"""The examples in the README and the manual run, top to bottom, with one namespace for each page."""

import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

ROOT = Path(__file__).parents[1]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if PYTHON_BLOCK.search(text_of(page))], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module, text = ModuleType("example"), text_of(page)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for block in PYTHON_BLOCK.finditer(text):
        blank_lines = "\n" * text.count("\n", 0, block.start(1))  # so that a traceback points into the page
        exec(compile(blank_lines + block[1], page, "exec"), vars(module))


def test_the_tests_that_the_manual_names_exist():
    named = set(re.findall(r"`(test_\w+)`", text_of(ROOT / "docs" / "equations.md")))
    defined = {name for file in ROOT.glob("tests/*/*.py") for name in re.findall(r"def (test_\w+)", text_of(file))}
    assert named
    assert named <= defined


def test_pages_use_no_fence_that_only_sphinx_renders():
    directive = re.compile(r"^\s*(```+|:::+)\{", re.MULTILINE)
    assert {page.name for page in PAGES if directive.search(text_of(page))} <= {"index.md", "api.md"}
