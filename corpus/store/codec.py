"""Specimens, triggers and extents as JSON. Nothing is pickled: corpora travel between people."""

import os
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path

from corpus.findings import Extent, Instead, Mechanism, OpTrait, Outline, Specimen, Trigger
from corpus.paths import place_of
from corpus.scripts import ScriptFile
from corpus.store import format_1
from generators.program import codec
from generators.program.codec import Blobs, Json
from generators.program.program import InvalidProgram
from generators.program.traits import AnyTrait, keys_of, trait_from_key
from oracles.cases import Case, OnnxFile, ProgramSubject, Script, Step, Subject, subject_of
from oracles.results.blame import Blame, ExportStage, Fault, Function, Machinery, NamedCause, Node, Pass, Site, TorchOp
from oracles.results.failures import (
    DEATHS,
    CodeLocation,
    Crash,
    Depth,
    Excuse,
    Failure,
    Flaw,
    Kind,
    Limit,
    Miscomputed,
    Mismatch,
    OverLimit,
    Symptom,
    Verdict,
    Wording,
)
from oracles.stages import Stage

_SITES: dict[str, Callable[[str], Site]] = {site.__name__: site for site in (Pass, Function, Node, TorchOp)}


def specimen_to_json(specimen: Specimen, blobs: Blobs, folder: Path) -> Json:
    """For a corpus in `folder`."""
    case = specimen.case
    return {
        "subject": _subject_to_json(case.subject, blobs, folder),
        "exporter": case.exporter,
        "opset": case.opset,
        "transforms": [[step.transform, step.option] for step in case.steps],
        "inputs": [codec.tensor_to_json(tensor, blobs) for tensor in case.inputs],
        "failure": _failure_to_json(specimen.failure),
        "blame": _blame_to_json(specimen.blame),
        "traits": {op: keys_of(traits) for op, traits in specimen.traits.items()},
        "stand_ins": specimen.stand_ins,
        "core": specimen.core,
        "rate": specimen.rate,
        "ordinary": specimen.ordinary and specimen_to_json(specimen.ordinary, blobs, folder),
        "spares_the_default_opset": specimen.spares_the_default_opset,
        "mechanism": specimen.mechanism,
        "is_confirmed": specimen.is_confirmed,
        "passing_shape": specimen.passing_shape,
    }


def specimen_from_json(data: Json, blobs: Mapping[str, bytes]) -> Specimen:
    data = format_1.upgraded(data)
    steps = tuple(Step(name, option) for name, option in data["transforms"])
    inputs = tuple(codec.tensor_from_json(tensor, blobs) for tensor in data.get("inputs", ()))
    return Specimen(
        Case(_subject_from_json(data["subject"], blobs), data["exporter"], int(data["opset"]), steps, inputs=inputs),
        _failure_from_json(data["failure"]),
        _blame_from_json(data["blame"]),
        {op: _traits_from_json(traits) for op, traits in data["traits"].items()},
        tuple(data["stand_ins"]),
        data["core"],
        float(data["rate"]),
        ordinary=specimen_from_json(data["ordinary"], blobs) if data.get("ordinary") else None,
        spares_the_default_opset=bool(data.get("spares_the_default_opset")),
        mechanism=data.get("mechanism") and Mechanism(data["mechanism"]),
        is_confirmed=data.get("is_confirmed", True),
        passing_shape=tuple(map(int, data["passing_shape"])) if data.get("passing_shape") else None,
    )


def without_a_model(specimen: Json) -> Json:
    """For a list, which has no use for an ONNX file's graph and inputs. They may be large."""
    subject = specimen["subject"]
    return specimen | {"subject": subject | {"model": "", "feeds": []} if "model" in subject else subject, "inputs": []}


def script_from_json(specimen: Json, folder: Path) -> ScriptFile | None:
    subject = specimen["subject"]
    if "script" not in subject:
        return None
    digests = (str(subject.get(key, "")) for key in ("digest", "path_digest"))
    return ScriptFile(str(folder / subject["script"]), *digests)


def moved(specimen: Json, source: Path, target: Path) -> Json:
    """From a corpus in one folder to one in another. A file that is not at the source has its place in a project."""
    subject = specimen["subject"]
    files = {key: source / subject[key] for key in ("script", "inputs", "path") if key in subject}
    places = {key: place_of(str(file), target) for key, file in files.items() if os.path.exists(file)}
    return specimen | {"subject": subject | places}


def trigger_to_json(trigger: Trigger) -> Json:
    seen = trigger.seen
    traits, needs = _op_traits_to_json(seen.traits), _op_traits_to_json(trigger.needs)
    return {"facts": seen.facts, "ops": seen.ops, "opset": seen.opset, "traits": traits, "needs": needs}


def trigger_from_json(data: Json) -> Trigger | None:
    """None for one of the first release. Its finding gets new ones when it is next met and triaged."""
    if format_1.is_loose_trigger(data):
        return None
    facts, ops = tuple(map(str, data["facts"])), tuple(map(str, data["ops"]))
    seen = Outline(facts, ops, int(data["opset"]), _op_traits_from_json(data["traits"]))
    return Trigger(seen, _op_traits_from_json(data["needs"]))


def _op_traits_to_json(traits: frozenset[OpTrait]) -> Json:
    return sorted([op, str(trait)] for op, trait in traits)


def _op_traits_from_json(pairs: Json) -> frozenset[OpTrait]:
    return frozenset((op, trait_from_key(key)) for op, key in pairs)


def extent_from_json(data: Json) -> Extent:
    opsets = {int(opset): fails for opset, fails in data["opsets"].items()}
    instead = {key: Instead(value) for key, value in data.get("instead", {}).items()}
    return Extent(opsets, dict(data["dtypes"].items()), dict(data["exporters"].items()), instead)


def _traits_from_json(keys: Json) -> frozenset[AnyTrait]:
    return frozenset(map(trait_from_key, keys))


def _subject_to_json(subject: Subject, blobs: Blobs, folder: Path) -> Json:
    match subject:
        case ProgramSubject(program):
            return {"program": codec.program_to_json(program, blobs), "digest": program.digest}
        case Script(path, inputs):
            script = ScriptFile.at(path)
            file: Json = {"script": place_of(path, folder), "digest": script.digest, "path_digest": script.path_digest}
            return file | {"inputs": place_of(inputs, folder)} if inputs else file
        case OnnxFile(name, model, feeds, ops, path):
            tensors = [[feed, codec.tensor_to_json(tensor, blobs)] for feed, tensor in feeds]
            file = {"name": name, "model": codec.bytes_to_json(model, blobs), "feeds": tensors, "ops": ops}
            return file | {"path": place_of(path, folder)} if path else file
    raise TypeError(f"a {type(subject).__name__} cannot be stored")


def _subject_from_json(data: Json, blobs: Mapping[str, bytes]) -> Subject:
    if "program" in data:
        program = codec.program_from_json(data["program"], blobs)
        if data["digest"] != program.digest and data["digest"] != format_1.digest(program):
            raise InvalidProgram("the program was changed after it was stored")
        return subject_of(program)
    if "script" in data:
        return Script(data["script"], data.get("inputs", ""))
    feeds = tuple((name, codec.tensor_from_json(tensor, blobs)) for name, tensor in data["feeds"])
    model = codec.bytes_from_json(data["model"], blobs)
    return OnnxFile(data["name"], model, feeds, tuple(data["ops"]), data.get("path", ""))


def _failure_to_json(failure: Failure) -> Json:
    limit = failure.kind.amount if isinstance(failure.kind, OverLimit) else None
    return asdict(failure) | {"kind": str(failure.kind), "limit": limit}


def _failure_from_json(data: Json) -> Failure:
    typed = {
        "verdict": Verdict(data["verdict"]),
        "symptom": Symptom(data["symptom"]),
        "kind": _kind_from_json(data),
        "stage": Stage(data["stage"]),
        "run": int(data["run"]),
        "depth": data["depth"] and Depth(data["depth"]),
        "mismatch": data["mismatch"] and _mismatch_from_json(data["mismatch"]),
        "raised_in": data["raised_in"] and CodeLocation(**data["raised_in"]),
    }
    return Failure(**{key: value for key, value in (data | typed).items() if key != "limit"})


def _kind_from_json(failure: Json) -> Kind:
    """Only its key is stored. The verdict and the symptom tell its type."""
    key = failure["kind"]
    if failure["verdict"] == Verdict.UNSPECIFIED:
        return Excuse(key)
    if failure["symptom"] in DEATHS:
        return OverLimit(Limit(key), float(failure["limit"])) if key in list(Limit) else Crash(key)
    if failure["symptom"] in (Symptom.ACCEPTS_INVALID, Symptom.SPECIALIZED):
        return Miscomputed(Symptom(key))
    return Flaw(key) if key in list(Flaw) else Wording(key)


def _mismatch_from_json(data: Json) -> Mismatch:
    # These numbers go into generated scripts.
    return Mismatch(
        int(data["output"]), data["expected"], data["actual"], int(data["element"]), float(data["tolerance"])
    )


def _blame_to_json(blame: Blame) -> Json:
    site = blame.site and {"type": type(blame.site).__name__, **asdict(blame.site)}
    return asdict(blame) | {"site": site, "traits": keys_of(blame.traits)}


def _blame_from_json(data: Json) -> Blame:
    typed = {
        "evidence": tuple(data["evidence"]),
        "site": data["site"] and _site_from_json(data["site"]),
        "traits": tuple(map(trait_from_key, data["traits"])),
        "translators": tuple(CodeLocation(**location) for location in data["translators"]),
        "fault": data.get("fault") and _fault_from_json(data["fault"]),
        "nodes": tuple(data.get("nodes", ())),
    }
    return Blame(**data | typed)


def _fault_from_json(data: Json) -> Fault:
    translator = data.get("translator") and CodeLocation(**data["translator"])
    return Fault(**data | {"stage": ExportStage(data["stage"]), "translator": translator})


def _site_from_json(data: Json) -> Site:
    if data["type"] == NamedCause.__name__:
        return NamedCause(Machinery(data["machinery"]), data["node"])
    return _SITES[data["type"]](data["name"])
