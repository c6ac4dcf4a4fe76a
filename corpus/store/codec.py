"""Specimens, triggers and extents as JSON. Nothing is pickled: corpora travel between people."""

from collections.abc import Mapping
from dataclasses import asdict

from corpus.findings import Extent, Specimen, Trigger
from corpus.store import format_1
from generators.program import codec
from generators.program.codec import Blobs, Json
from generators.program.model import InvalidProgram, Program
from oracles.cases import Case, OnnxFile, Script, Subject
from oracles.results.failures import Blame, CodeLocation, Depth, Failure, Mismatch, Symptom, Verdict


def specimen_to_json(specimen: Specimen, blobs: Blobs) -> Json:
    case = specimen.case
    return {
        "subject": _subject_to_json(case.subject, blobs),
        "exporter": case.exporter,
        "opset": case.opset,
        "failure": asdict(specimen.failure),
        "blame": asdict(specimen.blame),
        "traits": {op: sorted(traits) for op, traits in specimen.traits.items()},
        "stand_ins": specimen.stand_ins,
        "core": specimen.core,
        "rate": specimen.rate,
    }


def specimen_from_json(data: Json, blobs: Mapping[str, bytes]) -> Specimen:
    return Specimen(
        Case(_subject_from_json(data["subject"], blobs), data["exporter"], int(data["opset"])),
        _failure_from_json(data["failure"]),
        _blame_from_json(data["blame"]),
        {op: frozenset(traits) for op, traits in data["traits"].items()},
        tuple(data["stand_ins"]),
        data["core"],
        float(data["rate"]),
    )


def trigger_from_json(data: Json) -> Trigger:
    return Trigger(
        data["exporter"], tuple(data["identity"]), tuple((op, tuple(traits)) for op, traits in data["needs"])
    )


def extent_from_json(data: Json) -> Extent:
    return Extent({int(opset): fails for opset, fails in data["opsets"].items()}, data["dtypes"], data["exporters"])


def _subject_to_json(subject: Subject, blobs: Blobs) -> Json:
    if isinstance(subject, Program):
        return {"program": codec.program_to_json(subject, blobs), "digest": subject.digest}
    if isinstance(subject, Script):
        return {"script": subject.path}
    feeds = [[name, codec.tensor_to_json(tensor, blobs)] for name, tensor in subject.feeds]
    return {
        "name": subject.name,
        "model": codec.bytes_to_json(subject.model, blobs),
        "feeds": feeds,
        "ops": subject.ops,
    }


def _subject_from_json(data: Json, blobs: Mapping[str, bytes]) -> Subject:
    if "program" in data:
        program = codec.program_from_json(data["program"], blobs)
        if data["digest"] != program.digest and data["digest"] != format_1.digest(program):
            raise InvalidProgram("the program was changed after it was stored")
        return program
    if "script" in data:
        return Script(data["script"])
    feeds = tuple((name, codec.tensor_from_json(tensor, blobs)) for name, tensor in data["feeds"])
    return OnnxFile(data["name"], codec.bytes_from_json(data["model"], blobs), feeds, tuple(data["ops"]))


def _failure_from_json(data: Json) -> Failure:
    typed = {
        "verdict": Verdict(data["verdict"]),
        "symptom": Symptom(data["symptom"]),
        "run": int(data["run"]),
        "depth": data["depth"] and Depth(data["depth"]),
        "mismatch": data["mismatch"] and _mismatch_from_json(data["mismatch"]),
        "raised_in": data["raised_in"] and CodeLocation(**data["raised_in"]),
    }
    return Failure(**data | typed)


def _mismatch_from_json(data: Json) -> Mismatch:
    # These numbers go into generated scripts.
    return Mismatch(
        int(data["output"]), data["expected"], data["actual"], int(data["element"]), float(data["tolerance"])
    )


def _blame_from_json(data: Json) -> Blame:
    typed = {key: tuple(data[key]) for key in ("evidence", "traits")}
    return Blame(**data | typed | {"translators": tuple(CodeLocation(**source) for source in data["translators"])})
