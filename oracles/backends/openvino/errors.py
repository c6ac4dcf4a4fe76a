"""Tells a gap in OpenVINO from a bug, and finds the sentence that matters in its nested messages."""

import re
from types import ModuleType
from typing import Any

from oracles import messages
from oracles.backends.base import Failed, Refused
from oracles.results.failures import Depth

_NO_RULE = re.compile(r"No conversion rule found for operations: (.*)")
_OP = re.compile(
    r"^-- (\w+)-\d+ with a message|\[CPU\] (\w+) node|[Nn]ode .*? of type '?(\w+)"
    r"|While validating node '(?:\w+::)?(\w+)",
    re.M,
)
_CHECK = re.compile(r"Check '(.*)' failed at")
_WRAPPING = re.compile(
    r"(Exception from \S+|Check '.*' failed at \S+|While validating .*|FrontEnd API failed with \w+:?"
    r"|Model wasn't fully converted.*|-- \S+ with a message:|\[\w+\] END: node: .*CALLBACK HAS THROWN:)\s*"
)


def classify(driver: ModuleType, error: Any) -> Refused | Failed:
    depth = {driver.IMPORT: Depth.PARSE, driver.COMPILE: Depth.BUILD}.get(error.stage, Depth.CPU)
    if missing := _NO_RULE.search(error.reason):
        return Refused(f"{error.stage}: no conversion rule for {missing[1]}\n{error.reason}", depth)
    op, text = _OP.search(error.reason), _sentence(error.reason)
    line = ": ".join(filter(None, [error.stage, op and op[op.lastindex or 0], text]))
    is_gap = messages.is_refusal(text) or "NotImplemented" in type(error.__cause__).__name__
    return (Refused if is_gap else Failed)(f"{line}\n{error.reason}", depth)


def _sentence(reason: str) -> str:
    text = messages.first_line(_WRAPPING.sub("", reason.partition("\nSummary:")[0]), 2000)
    text = re.sub(r"\[CPU\] \w+ node with name '[^']*' |Node \S+ of type \w+", "", text)
    text = re.sub(r"[\[{(][-\d?., ]*[\]})]", "[]", text).strip()
    checks = _CHECK.findall(reason)
    return text or (f"the check {checks[-1]} fails" if checks else messages.first_line(reason))
