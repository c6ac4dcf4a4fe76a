"""What came of a file, as the rows of `--json`."""

import math
from collections.abc import Collection
from dataclasses import asdict
from typing import Any

import numpy as np

from corpus.output import titles
from corpus.owners import stage_of, tracker_of
from fuzzer.models.checked import Checked, Problem
from generators.program.program import Tensor
from generators.program.values import is_float, to_array
from oracles.cases import BadInput
from oracles.results.failures import Verdict

Row = dict[str, Any]

_MOST_VALUES = 4096
_NULL_UNLESS_KNOWN = (
    *("verdict", "symptom", "blame", "site", "tracker", "stage", "backend", "depth", "message", "line", "module"),
    *("ops", "input", "workaround", "id", "excused", "error"),
)


def rows_of(checked: Checked, plugins: Collection[str] = ()) -> list[Row]:
    """At least one. `plugins` are file names."""
    search, measured = checked.search, checked.measurement
    blank = {
        "file": checked.file,
        **dict.fromkeys(_NULL_UNLESS_KNOWN),
        "depths": dict(checked.depths),
        "unchecked": checked.unchecked,
        "inputs_judged": checked.inputs_judged,
        "search": search and {key: getattr(search, key) for key in ("sizes", "in_part", "dropped", "notes")},
        "made_up_inputs": {name: tensor.shape for name, tensor in checked.made_up.items()} or None,
        "judged_by": measured and measured.judged_by,
        "outputs": measured and [asdict(error) for error in measured.errors],
    }
    if checked.error:
        return [blank | {"error": str(checked.error) if isinstance(checked.error, BadInput) else "internal error"}]
    rows = [blank | _fields(checked, problem, plugins) for problem in checked.problems]
    if checked.caveats:
        rows.append(blank | {"verdict": Verdict.UNSPECIFIED, "message": "; ".join(checked.caveats)})
    return rows or [blank | {"verdict": Verdict.PASS}]


def _fields(checked: Checked, problem: Problem, plugins: Collection[str]) -> Row:
    specimen, failure = problem.specimen, problem.specimen.failure
    tracker, tensors = tracker_of(specimen, plugins), checked.breaking_tensors(problem)
    workarounds = None if failure.verdict == Verdict.UNSPECIFIED else checked.workarounds
    breaking = {
        "description": problem.whole.failure.breaking_input,
        "tensors": [_tensor(name, tensor) for name, tensor in tensors.items()],
    }
    return {
        "verdict": failure.verdict,
        "symptom": failure.symptom,
        "blame": specimen.blame.project,
        "site": titles.describe_site(specimen.blame.site) or None,
        "tracker": tracker and tracker.repository,
        "stage": stage_of(specimen),
        "backend": failure.backend or None,
        "depth": failure.depth,
        "message": failure.message,
        "line": failure.user_line or None,
        "module": failure.user_module or None,
        "ops": specimen.ops or None,
        "input": breaking if tensors else None,
        "workaround": workarounds and workarounds.as_json(),
        "id": problem.id,
        "excused": problem.excused,
    }


def _tensor(name: str, tensor: Tensor) -> Row:
    values = _values(to_array(tensor)) if math.prod(tensor.shape) <= _MOST_VALUES else None
    return {"name": name, "dtype": tensor.dtype, "shape": tensor.shape, "values": values}


def _values(array: np.ndarray) -> Any:
    if not is_float(array):
        return array.tolist()
    floats = array.astype(np.float64)
    return np.where(np.isfinite(floats), floats.astype(object), floats.astype(str)).tolist()  # JSON has no -inf
