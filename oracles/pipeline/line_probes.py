"""Notes which of some lines of the libraries run. Runs in a worker.

A tracer would slow a whole export down. So the functions that hold the lines get code with a call before each.
"""

import ast
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from types import CodeType, FunctionType, ModuleType
from typing import Any

from oracles.exporters.scripted_functions import noting_scripted_calls
from oracles.results import reach
from oracles.results.reach import Watch

_PROBE = "_fuzz_reached"
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)

_reached: set[str] = set()
_probed: dict[str, tuple[str, frozenset[int]]] = {}  # by module: its file and its lines


@contextmanager
def noting_lines(watch: Watch, reached: set[str]) -> Iterator[None]:
    """A module is probed from the first case after its import."""
    if not watch:
        yield
        return
    by_module = {_module_of(file): (file, lines) for file, lines in watch}
    if new := {name: one for name, one in by_module.items() if name in sys.modules and _probed.get(name) != one}:
        _probed.update(new)
        _put_in_probes([sys.modules[name] for name in new])
    _reached.clear()
    with noting_scripted_calls(_note_all_of):
        yield
    reached.update(_reached)


def _module_of(file: str) -> str:
    return ".".join(PurePosixPath(file).with_suffix("").parts).removesuffix(".__init__")


def _note_all_of(function: FunctionType) -> None:
    file, lines = _probed.get(function.__module__, ("", frozenset()))
    own = [line for _, _, line in function.__code__.co_lines() if line]
    _reached.update(reach.line(file, line) for line in lines if min(own) <= line <= max(own))


def _put_in_probes(modules: list[ModuleType]) -> None:
    codes = {}
    for module in modules:
        vars(module)[_PROBE] = _reached.add
        codes[id(vars(module))] = _probed_functions(module)
    gc.unfreeze()  # or the libraries' objects are not listed
    functions = [one for one in gc.get_objects() if type(one) is FunctionType and id(one.__globals__) in codes]
    gc.freeze()
    for function in functions:
        old = function.__code__
        new = codes[id(function.__globals__)].get((old.co_qualname, old.co_firstlineno))
        if new and new.co_freevars == old.co_freevars:
            function.__code__ = new


def _probed_functions(module: ModuleType) -> dict[tuple[str, int], CodeType]:
    path = str(module.__file__)
    tree = _Prober(*_probed[module.__name__]).visit(ast.parse(Path(path).read_bytes()))
    whole = compile(ast.fix_missing_locations(tree), path, "exec", dont_inherit=True)
    probed = (code for code in _all_in(whole) if any(_PROBE in inner.co_names for inner in _all_in(code)))
    return {(code.co_qualname, code.co_firstlineno): code for code in probed}


def _all_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _all_in(constant)


class _Prober(ast.NodeTransformer):
    def __init__(self, file: str, lines: frozenset[int]) -> None:
        self._file, self._lines = file, lines

    def visit(self, node: ast.AST) -> Any:
        self.generic_visit(node)
        if not isinstance(node, ast.stmt) or node.lineno not in self._lines:
            return node
        place = ast.Constant(reach.line(self._file, node.lineno))
        probe = ast.copy_location(ast.Expr(ast.Call(ast.Name(_PROBE, ast.Load()), [place], [])), node)
        if isinstance(node, _FUNCTIONS):
            node.body.insert(0, probe)
            return node
        return [probe, node]
