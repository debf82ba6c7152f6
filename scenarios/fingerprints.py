"""A digest of the user's code behind a method, a metric or a pilot function, which changes when that code is edited.

Code in a module is read from its source file: the named definition, the top-level statements that it depends on, and
likewise in the user's other modules that it imports. Comments, docstrings, layout and unrelated definitions do not
count, nor do installed libraries. A function in a script or a notebook is judged by its bytecode and its constants.
"""

import ast
import hashlib
import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .files.options import digest, named_files

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_CONSTANTS = (bool, int, float, complex, str, bytes, type(None))
_REFERENCE = re.compile(r"([^\W\d][\w.]*):([^\W\d][\w.]*)")


def fingerprint(value: Any, folders: Iterable[Path] = ()) -> str:
    """Of the code and array files that `value` names or holds, also in lists and tables. Empty if it has none."""
    collector = _Collector(tuple(folders))
    collector.add_value(value)
    return hashlib.sha256("\n".join(sorted(collector.parts)).encode()).hexdigest()[:16] if collector.parts else ""


class _Collector:
    def __init__(self, folders: tuple[Path, ...]) -> None:
        self.parts: set[str] = set()
        self._folders = folders
        self._packages: set[str] = set()  # named by the user, so they count even where they are installed
        self._seen: set[Any] = set()

    def add_value(self, value: Any) -> None:
        if isinstance(value, str):
            if files := named_files([value], self._folders):
                self.parts |= {digest(path) for path in files if path.is_file()}
            elif reference := _REFERENCE.fullmatch(value):
                self._packages.add(reference[1].partition(".")[0])
                self._add_module(reference[1], reference[2].partition(".")[0])
        elif isinstance(value, dict | list | tuple):
            for item in value.values() if isinstance(value, dict) else value:
                self.add_value(item)
        elif callable(value) or hasattr(value, "__dataclass_fields__"):
            self._add_object(value)

    def _add_object(self, value: Any) -> None:
        if id(value) in self._seen:
            return
        self._seen.add(id(value))
        if isinstance(value, ModuleType):
            self._add_module(value.__name__, None)
        elif isinstance(value, partial):
            self._add_object(value.func)
        elif inspect.ismethod(value):
            self._add_object(value.__self__)
        elif not isinstance(value, FunctionType | type):
            self._add_object(type(value))
            for part in getattr(value, "__dict__", {}).values():  # such as the user's solver in a built-in method
                if callable(part) or hasattr(part, "__dataclass_fields__"):
                    self._add_object(part)
        elif _is_importable(value):
            self._add_module(value.__module__, value.__qualname__.partition(".")[0])
        elif isinstance(value, type):
            for member in (*value.__bases__, *vars(value).values()):
                if isinstance(member := getattr(member, "__func__", member), FunctionType | type):
                    self._add_object(member)
        else:
            self._add_function(value)

    def _add_function(self, function: FunctionType) -> None:
        codes = list(_nested(function.__code__))
        used = {name: function.__globals__.get(name, ...) for code in codes for name in code.co_names}
        with suppress(ValueError):  # a cell that is still empty
            cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            used |= {name: cell.cell_contents for name, cell in cells}
        used |= {"defaults": function.__defaults__, **(function.__kwdefaults__ or {})}
        for code in codes:
            constants = [value for value in code.co_consts if _is_constant(value)]
            self.parts.add(f"{code.co_name} {code.co_code.hex()} {code.co_names} {constants!r}")
        for name, value in used.items():
            if _is_constant(value):
                self.parts.add(f"{function.__name__}.{name} = {value!r}")
            elif callable(value) or isinstance(value, ModuleType):
                self._add_object(value)

    def _add_module(self, module: str, name: str | None) -> None:
        """What the top-level `name` depends on, or with None the whole module."""
        if (module, name) in self._seen:
            return
        self._seen.add((module, name))
        if not (path := self._own_file(module)):
            return
        try:
            statements = _needed(ast.parse(path.read_bytes()), name)
        except (SyntaxError, ValueError):  # such as a compiled extension
            self.parts.add(digest(path))
            return
        self.parts.add("\n".join([module, *map(ast.unparse, statements)]))
        package = module if path.stem == "__init__" else module.rpartition(".")[0]
        for node in (node for statement in statements for node in ast.walk(statement)):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self._add_module(alias.name, None)
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    source = resolve_name("." * node.level + (node.module or ""), package)
                    for alias in node.names:
                        self._add_module(source, None if alias.name == "*" else alias.name)
                        self._add_module(f"{source}.{alias.name}", None)

    def _own_file(self, module: str) -> Path | None:
        """The module's file, unless it belongs to Python, to fresnelops or to an installed library."""
        top = module.partition(".")[0]
        if top == "fresnelops" or top in sys.stdlib_module_names:
            return None
        with suppress(Exception):  # importing a package runs the user's code
            # The package is judged first, since looking for a module inside it would import it.
            if (outer := find_spec(top)) and (top in self._packages or not _is_installed(outer.origin)):
                spec = find_spec(module)
                if spec and spec.origin and (top in self._packages or not _is_installed(spec.origin)):
                    return Path(spec.origin) if Path(spec.origin).is_file() else None
        return None


def _is_importable(value: FunctionType | type) -> bool:
    """Whether it is defined at the top of a module, and not in a script, a notebook or another function."""
    module = sys.modules.get(value.__module__)
    return value.__module__ != "__main__" and bool(getattr(module, "__spec__", None)) and "<" not in value.__qualname__


def _is_installed(file: str | None) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(file or "").parts)


def _is_constant(value: Any) -> bool:
    return all(map(_is_constant, value)) if isinstance(value, tuple) else isinstance(value, _CONSTANTS)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _needed(module: ast.Module, name: str | None) -> list[ast.stmt]:
    """The top-level statements that `name` depends on, in order and without docstrings."""
    for node in ast.walk(module):
        if isinstance(node, (ast.Module, *_DEFINITIONS)) and ast.get_docstring(node) is not None:
            node.body = node.body[1:]
    statements = [each for each in module.body if not (isinstance(each, ast.If) and "__name__" in _names(each.test))]
    if name is None:
        return statements
    wanted, needed = {name, "*"}, set()
    while new := [each for each in statements if each not in needed and _affected(each) & wanted]:
        needed.update(new)
        wanted.update(*map(_names, new))
    return [each for each in statements if each in needed]


def _affected(statement: ast.stmt) -> set[str]:
    """The names that a top-level statement may define or change."""
    if isinstance(statement, _DEFINITIONS):  # a decorator may put it in a registry
        decorators = (getattr(each, "func", each) for each in statement.decorator_list)
        return {statement.name}.union(*map(_names, decorators))
    if isinstance(statement, ast.Assign):
        return set().union(*map(_names, statement.targets))
    nodes = list(ast.walk(statement))
    imported = {(node.asname or node.name).partition(".")[0] for node in nodes if isinstance(node, ast.alias)}
    return imported | _names(statement) | {node.name for node in nodes if isinstance(node, _DEFINITIONS)}


def _names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
