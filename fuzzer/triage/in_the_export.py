"""What triage asks about an exported model. Runs in a worker."""

from oracles.cases import Case
from oracles.onnx_graphs.constants import casts_a_rounded_constant
from oracles.pipeline.implied_steps import spell_out
from oracles.pipeline.loaded_case import load
from oracles.stages import StepFailed


def has_a_rounded_constant(case: Case) -> bool:
    """Before any optimizer, which would fold the cast away."""
    try:
        return casts_a_rounded_constant(load(spell_out(case).before(0)).model)
    except StepFailed:
        return False
