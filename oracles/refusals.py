"""Tells an exporter's or a transform's deliberate refusal from its bug: by type and origin first, and by words last."""

import re
import traceback
from collections.abc import Collection
from dataclasses import replace

from generators import origins
from oracles import messages
from oracles.results.failures import CodeLocation, Failure, Symptom, Verdict, Wording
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
    failure = step_failure(error, Symptom.TRANSFORM_ERROR, Stage.TRANSFORM, is_deliberate(error))
    return replace(failure, raised_in=_innermost_in_the_tool(messages.root_cause(error)))


def _innermost_in_the_tool(error: BaseException) -> CodeLocation | None:
    """The tool is the first package that was called. It may have called others."""
    frames = (
        (frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if not origins.is_our_frame(frame)
    )
    places = [
        CodeLocation(frame.f_code.co_qualname, messages.short_path(frame.f_code.co_filename), line)
        for frame, line in frames
    ]
    return next((one for one in reversed(places) if one.file.split("/")[0] == places[0].file.split("/")[0]), None)
