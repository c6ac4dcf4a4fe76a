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
class Workarounds:
    export: WrittenExport | None = None
    session_option: SessionOption | None = None
    tried: int = 0  # other exports
    near_misses: tuple[str, ...] = ()  # why an export that had passed was not written after all

    def as_json(self) -> dict[str, Any] | None:
        export, option = self.export, self.session_option
        if (best := export or option) is None:
            return None
        return {
            "export": export and export.path,
            "changes": export.changes if export else (),
            "exporter": export and export.exporter,
            "opset": export and export.opset,
            "session_option": option and option.source,
            "inputs_judged": best.inputs_judged,
        }

    def lines(self) -> Iterator[str]:
        if option := self.session_option:
            yield f"Workaround: run the model as it is with {option.source}. {_passes(option.inputs_judged)}"
        if export := self.export:
            changes = ", and ".join(export.changes)
            yield f"Workaround: {export.path} exports it {changes}. {_passes(export.inputs_judged)}"
        elif self.tried:
            yield f"No export.py was written: none of the {self.tried} other exports that were tried works."
        elif not option:
            yield "No workaround: no session option helps, and an .onnx file cannot be exported in another way."
        yield from self.near_misses


def _passes(inputs: int) -> str:
    return f"That passes on {inputs} {'input' if inputs == 1 else 'inputs'}."
