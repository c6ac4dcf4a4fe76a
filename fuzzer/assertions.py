"""One assertion, for tests that draw programs with Hypothesis."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from unittest import mock

from generators.program.program import Program
from generators.program.render import render
from oracles.backends.registry import BACKENDS
from oracles.cases import program_case
from oracles.exporters.dynamo import translation_table
from oracles.exporters.registry import EXPORTERS
from oracles.pipeline.judging import judge


def assert_exports(
    program: Program,
    *,
    exporter: str = "dynamo",
    opset: int | None = None,
    backends: Sequence[str] = ("onnxruntime",),
    allow_gaps: bool = True,
    custom_translation_table: Mapping[Any, Callable[..., Any]] | None = None,
) -> None:
    """Fail if the oracles find a bug. It all runs in this process, so a crash of the exporter ends the test run."""
    __tracebackhide__ = True
    for kind, names, known in (("exporter", [exporter], EXPORTERS), ("backend", backends, BACKENDS)):
        if unknown := [name for name in names if name not in known]:
            raise ValueError(f"there is no {kind} {unknown[0]!r}: choose from {', '.join(known)}")
    case = program_case(program, exporter, opset or EXPORTERS[exporter].default_opset)
    with mock.patch.dict(translation_table, custom_translation_table or {}):
        judgement = judge(case, backends)
    if judgement.rejected:
        raise ValueError(f"PyTorch gives the program no defined result: {judgement.rejected}")
    for failure in judgement.failures:
        if failure.verdict == "bug" or (failure.verdict == "gap" and not allow_gaps):
            where = f"{exporter}, opset {case.opset}" + (f", {failure.backend}" if failure.backend else "")
            raise AssertionError(f"{failure.symptom} ({where}): {failure.message}\n\n{render(program)}")
