"""A finding as a bug report, in the form that the blamed project's tracker asks for."""

import platform
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2

from corpus.findings import Extent, Finding, Specimen, Versions
from corpus.output import titles
from oracles.results.blame import EXPORT_OPTIMIZER, EXPORTER, ONNX
from oracles.results.repro import Repro


@dataclass(frozen=True)
class Tracker:
    repository: str
    template: str = "plain"
    prefix: str = ""


_PYTORCH = Tracker("pytorch/pytorch", "pytorch", "[ONNX] ")
_ONNXSCRIPT = Tracker("microsoft/onnxscript")
_ONNXRUNTIME = Tracker("microsoft/onnxruntime", "onnxruntime")
# By the blamed project. A backend's optimizer goes with its backend.
_TRACKERS = {
    EXPORT_OPTIMIZER: _ONNXSCRIPT,
    "onnxruntime": _ONNXRUNTIME,
    "onnxruntime-cuda": _ONNXRUNTIME,
    ONNX: Tracker("onnx/onnx", "onnx"),
    "reference": Tracker("onnx/onnx", "onnx"),
    "tensorrt-rtx": Tracker("NVIDIA/TensorRT-RTX", "tensorrt"),
    "tensorrt": Tracker("NVIDIA/TensorRT", "tensorrt"),
    "torch-mlir": Tracker("llvm/torch-mlir"),
    "tvm": Tracker("apache/tvm", prefix="[Bug] "),
    "openvino": Tracker("openvinotoolkit/openvino", prefix="[Bug]: "),
}


@dataclass(frozen=True)
class Report:
    finding: Finding
    specimen: Specimen
    repro: Repro
    extent: Extent | None
    versions: Versions
    alike: tuple[Finding, ...] = ()  # the rest of its group, to go out with it

    @property
    def tracker(self) -> Tracker | None:
        """None where the blame is open, or falls on the user's own code."""
        blame, backend = self.specimen.blame, self.specimen.failure.backend
        if blame.project != EXPORTER:
            return _TRACKERS.get(backend if blame.is_on(backend) else blame.project)
        files = [source.file for source in blame.translators]
        if not self.finding.exporter or any(file in self.finding.plugins for file in files):
            return None
        return _ONNXSCRIPT if files and files[0].startswith("onnxscript/") else _PYTORCH

    @property
    def title(self) -> str:
        title = self.finding.pattern if self.alike else self.finding.title
        return (self.tracker.prefix if self.tracker else "") + without_home(title)

    def body(self) -> str:
        text = template(f"{self.tracker.template if self.tracker else 'plain'}.md").render(
            report=self,
            finding=self.finding,
            failure=self.specimen.failure,
            blame=self.specimen.blame,
            site=titles.describe_site(self.specimen.blame.site),
            case=self.specimen.case,
            extent=self.extent and titles.describe_extent(self.extent),
            from_fuzzing=not self.specimen.case.subject.name and not self.specimen.failure.user_line,
            platform=platform,
        )
        return without_home(text)

    def files(self) -> dict[str, bytes]:
        text = f"# {_escape(self.title)}\n\n{self.body()}"
        files = {"report.md": text.encode(), "repro.py": self.repro.script.encode(), "model.onnx": self.repro.model}
        return {name: content for name, content in files.items() if content}


def template(name: str) -> jinja2.Template:
    return _environment().get_template(f"{name}.jinja")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("corpus.output"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(text=_escape, fenced=_fenced)
    return environment


def _escape(text: object) -> str:
    """One line in which Markdown finds no markup, no link and no mention."""
    line = re.sub(r"[\\`*<>\[\]#|&~$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])", r"\\\g<0>", " ".join(str(text).split()))
    return line.replace("@", "@\N{ZERO WIDTH SPACE}")


def _fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.strip()}\n{fence}"


def without_home(text: str) -> str:
    home = str(Path.home())
    return re.sub(rf"(?<![\w/]){re.escape(home)}(?=[/\\])", "~", text) if len(home) > 1 else text
