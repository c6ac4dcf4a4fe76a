"""Tells an exporter's or a transform's deliberate refusal from its bug: by type and origin first, and by words last."""

import re
from collections.abc import Collection

from generators import origins
from oracles import messages
from oracles.results.failures import Failure, Symptom, Verdict, Wording
from oracles.stages import Stage, StepFailed


def is_deliberate(
    error: StepFailed, types: Collection[str] = (), refusing_files: re.Pattern[str] | None = None
) -> bool:
    """`types` names the exceptions with which the library refuses. In `refusing_files`, any `raise` does."""
    if any(origins.is_a_slip(one) for one in origins.causes(error)):
        return False
    cause = messages.root_cause(error)
    if messages.admits_a_bug(str(cause)):
        return False
    if error.is_refusal or isinstance(cause, NotImplementedError):
        return True
    if any(base.__name__ in types for base in type(cause).mro()) or messages.is_refusal(messages.opening_words(cause)):
        return True
    # An assertion that names no limit states what its author took to be always true, and here it is not.
    is_an_invariant = isinstance(cause, AssertionError) and not messages.names_a_requirement(str(cause))
    if is_an_invariant or not str(cause) or refusing_files is None:
        return False
    return origins.is_from_a_raise(cause) and bool(refusing_files.search(origins.raising_file(cause)))


def step_failure(error: StepFailed, symptom: Symptom, stage: Stage, is_refusal: bool) -> Failure:
    cause = messages.root_cause(error)
    return Failure(
        Verdict.GAP if is_refusal else Verdict.BUG,
        symptom,
        Wording(messages.normalize(messages.opening_words(cause))),
        messages.summarize(cause),
        stage,
        project=error.project,
    )


def diagnose_transform(error: StepFailed) -> Failure:
    return step_failure(error, Symptom.TRANSFORM_ERROR, Stage.TRANSFORM, is_deliberate(error))
