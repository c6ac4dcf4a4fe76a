"""What `--fix` has found for one file, and how that is said. Plain data that imports nothing heavy."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class WrittenExport:
    path: str
    changes: tuple[str, ...]  # each follows the word "exports"
    exporter: str
    opset: int
    inputs_judged: int


@dataclass(frozen=True)
class SessionOption:
    """With which the model passes as it is."""

    source: str
    inputs_judged: int


@dataclass(frozen=True)
class TransformCall:
    """That leaves the guilty pass out."""

    transform: str
    skipped: str
    source: str  # defines `transform(model)`
    inputs_judged: int


@dataclass(frozen=True)
class Workarounds:
    export: WrittenExport | None = None
    session_option: SessionOption | None = None
    transform_call: TransformCall | None = None
    tried: int = 0  # other exports
    near_misses: tuple[str, ...] = ()  # why an export that had passed was not written after all

    def as_json(self) -> dict[str, Any] | None:
        export, option, call = self.export, self.session_option, self.transform_call
        if (best := export or option or call) is None:
            return None
        return {
            "export": export and export.path,
            "changes": export.changes if export else (),
            "exporter": export and export.exporter,
            "opset": export and export.opset,
            "session_option": option and option.source,
            "transform_call": call and call.source,
            "inputs_judged": best.inputs_judged,
        }

    def lines(self) -> Iterator[str]:
        if option := self.session_option:
            yield f"Workaround: run the model as it is with {option.source}. {_passes(option.inputs_judged)}"
        if call := self.transform_call:
            yield f"Workaround: leave {call.skipped} out of {call.transform}. {_passes(call.inputs_judged)}"
            yield from (f"    {line}" for line in call.source.splitlines() if line)
        if export := self.export:
            changes = ", and ".join(export.changes)
            yield f"Workaround: {export.path} exports it {changes}. {_passes(export.inputs_judged)}"
        elif self.tried:
            yield f"No export.py was written: none of the {self.tried} other exports that were tried works."
        elif not option and not call:
            yield "No workaround: no option helps, and an .onnx file cannot be exported in another way."
        yield from self.near_misses


def _passes(inputs: int) -> str:
    return f"That passes on {inputs} {'input' if inputs == 1 else 'inputs'}."
