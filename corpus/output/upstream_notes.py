"""What a library already says about the function at fault, in its source and its tests. Read, never imported."""

import ast
import importlib.util
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from corpus.findings import Specimen
from oracles.results.failures import SILENT, CodeLocation

# Where a checkout keeps its expected failures, from the folder that holds the package. No wheel ships them.
_TEST_TABLES = {
    "onnxscript": "tests/function_libs/torch_lib/ops_test_data.py",
    "torch": "test/onnx/torchlib/ops_test_data.py",
}
_ADMISSION = re.compile(
    r"\b(TODO|FIXME|unsupported|not (yet |be )?(support|implement|handl)|ignor(ed|ing)|incorrect|known (bug|issue))",
    re.IGNORECASE,
)
_MOST_NOTES = 4


@dataclass(frozen=True)
class Note:
    file: str
    line: int
    text: str


def upstream_notes(specimen: Specimen) -> list[Note]:
    """Nothing is run, so a reader has to judge whether they are about this very case."""
    places = [*specimen.blame.translators, *filter(None, [specimen.failure.raised_in])]
    notes = (note for place in places for note in (*_in_its_source(place, specimen), *_in_its_tests(place)))
    return list(dict.fromkeys(notes))[:_MOST_NOTES]


def _in_its_source(place: CodeLocation, specimen: Specimen) -> Iterator[Note]:
    """Comments that name one of the case's arguments, and warnings of a wrong result."""
    text, tree = _parsed(place.file.partition("/")[0], place.file)
    name = place.function.rpartition(".")[2]
    namesakes = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.name == name]
    function = min(namesakes, key=lambda node: abs(node.lineno - place.line), default=None)
    if function is None:
        return
    arguments = _telling_arguments(specimen)
    for number, line in enumerate(text.splitlines()[function.lineno - 1 : function.end_lineno], function.lineno):
        if _ADMISSION.search(comment := line.partition("# ")[2]) and arguments & set(re.findall(r"\w+", line)):
            yield Note(place.file, number, comment)
    for call in _calls(function, "warn"):
        warning = " ".join(_texts(call.args[:1]))
        if specimen.failure.symptom in SILENT and re.search("incorrect|wrong", warning):
            yield Note(place.file, call.lineno, f"It warns: {warning}")


def _telling_arguments(specimen: Specimen) -> set[str]:
    """The keywords, modes and dtypes that shrinking has left."""
    calls = specimen.case.subject.program.calls if specimen.case.subject.program else ()
    modes = (atom for call in calls for atom in call.atoms() if isinstance(atom, str))
    return {*modes, *(key for call in calls for key, _ in call.kwargs), *specimen.dtypes} - {"dim", "float32"}


def _in_its_tests(place: CodeLocation) -> Iterator[Note]:
    """Entries read `TorchLibOpInfo("sin", ops.aten_sin).xfail(reason=…).skip(reason=…)`."""
    package = place.file.partition("/")[0]
    table = _TEST_TABLES.get(package, "")
    for mark in _calls(_parsed(package, table)[1], "xfail", "skip"):
        if any(isinstance(node, ast.Attribute) and node.attr == place.function for node in ast.walk(mark.func)):
            reason = " ".join(_texts([keyword.value for keyword in mark.keywords if keyword.arg == "reason"]))
            yield Note(table, mark.func.end_lineno or mark.lineno, f"A test of it is skipped or fails: {reason}")


def _calls(tree: ast.AST, *methods: str) -> Iterator[ast.Call]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in methods:
            yield node


def _texts(trees: list[ast.expr]) -> list[str]:
    constants = (node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return [value for value in constants if isinstance(value, str)]


@cache
def _parsed(package: str, file: str) -> tuple[str, ast.Module]:
    """Empty unless it is a Python file of one of those libraries: the name may come from someone else's corpus."""
    spec = importlib.util.find_spec(package) if package in _TEST_TABLES else None
    is_plain = re.fullmatch(r"(\w+/)+\w+\.py", file)
    path = Path(spec.origin).parents[1] / file if spec and spec.origin and is_plain else None
    text = path.read_text(encoding="utf-8") if path and path.is_file() else ""
    return text, ast.parse(text)
