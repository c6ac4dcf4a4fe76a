import tempfile
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corpus.causes import cause_of
from corpus.findings import Hit, Mechanism, Status
from corpus.identity import short_id, signature
from corpus.store.corpus import Corpus
from corpus.store.merging import merge
from corpus.store.spares import Kept, best_few
from generators.program.program import DType
from generators.program.traits import Trait
from oracles.cases import Script, program_case
from oracles.results.blame import (
    EXPORT_OPTIMIZER,
    Blame,
    ExportStage,
    Fault,
    Function,
    Machinery,
    NamedCause,
    Node,
    Pass,
)
from oracles.results.failures import CodeLocation, Crash, Flaw, Miscomputed, Symptom, Wording
from tests.support import V0, X, call, program, specimen

INVALID = {"symptom": Symptom.INVALID_MODEL, "kind": Wording("no such axis"), "node": "Slice", "mismatch": None}
NOT_ALLOWED = INVALID | {"kind": Flaw.TYPE_NOT_ALLOWED, "dtype": "int8"}
RAISES = {"symptom": Symptom.EXPORT_ERROR, "kind": Wording("IndexError"), "mismatch": None}


def at(function, op="sin", stage=ExportStage.TRANSLATE, **more):
    fault = Fault(stage, function, f"aten.{op}", is_confirmed=True)
    return specimen(op, blame=Blame("exporter", site=Function(function), fault=fault), **more)


def in_lines(length, found):
    fault = found.blame.fault
    location = CodeLocation(fault.name, "symbolic.py", 1, length)
    return replace(found, blame=replace(found.blame, fault=replace(fault, translator=location)))


def dynamo(found, mechanism=None):
    return replace(found, case=replace(found.case, exporter="dynamo"), mechanism=mechanism)


def in_a_pass(name, op="sin", **more):
    return specimen(op, blame=Blame("onnxruntime-optimizer", site=Pass(name)), **more)


def in_a_kernel(node, *traits):
    return specimen(blame=Blame("onnxruntime", site=Node(node), traits=traits))


def in_a_rule(node, number):
    found = specimen(node.lower(), blame=Blame(EXPORT_OPTIMIZER, site=Pass(f"{node} rule")))
    return replace(found, case=program_case(program([[1]], call(f"torch.{node.lower()}", X, number)), "dynamo", 18))


def quantized(op, dtype, **more):
    calls = call("torch.quantize_per_tensor", X, 1.0, 0, DType(dtype)), call(f"torch.{op}", V0)
    return replace(specimen(op, **more), case=program_case(program([[1]], *calls), "torchscript", 17))


def in_the_capture(op, message):
    blame = Blame("exporter", fault=Fault(ExportStage.CAPTURE, "", ""))
    return specimen(op, blame=blame, **RAISES | {"kind": Wording(message)})


def asserting(name, line):
    message = f'INTERNAL ASSERT FAILED at "/jit/alias.cpp":{line}, please report a bug'
    return at(name, stage=ExportStage.DECOMPOSE, message=message, **RAISES)


def inferred(op, *traits):
    site = NamedCause(Machinery.SHAPE_INFERENCE, "Concat")
    return specimen(op, blame=Blame("exporter", site=site), traits=traits, symptom=Symptom.SHAPE)


def through_both_exporters(project, site, **more):
    found = specimen(blame=Blame(project, site=site), symptom=Symptom.RUNTIME_ERROR, **more)
    return found, dynamo(found)


def raised_in(callee, caller):
    found = at(callee, caller, raised_in=CodeLocation(callee, "symbolic.py", 1, 2), **RAISES)
    fault = replace(found.blame.fault, translator=CodeLocation(caller, "symbolic.py", 9, 5))
    return replace(found, blame=replace(found.blame, fault=fault))


def in_the_casts(dtype, **more):
    return specimen("add", dtype, blame=Blame("exporter", site=NamedCause(Machinery.IMPLICIT_CASTS)), **more)


def in_a_script(found, name):
    return replace(found, case=replace(found.case, subject=Script(name)), traits={})


def cause(found):
    return cause_of(short_id(signature(found)), found)


POOLING = (specimen(traits=["ceil_mode=", "stride="]), specimen(traits=["ceil_mode=", "padding="]))
VALUES = (specimen(), specimen(traits=["inf or NaN", "keepdim="]))
RANK_AND_DTYPE = (at("f", traits=["a 0-d tensor"], symptom=Symptom.SHAPE), at("f", symptom=Symptom.DTYPE))
SEGFAULT = {"symptom": Symptom.CRASH, "kind": Crash("SIGSEGV")}
FROZEN = {"symptom": Symptom.SPECIALIZED, "kind": Miscomputed(Symptom.VALUE), "traits": ["dynamic axes"]}
TWINS = [
    (specimen(**FROZEN), specimen(traits=["dynamic axes"])),
    (inferred("unfold", "a negative argument"), at("unfold", "unfold")),
    through_both_exporters("onnx", NamedCause(Machinery.FUNCTION_BODY, "Clip")),
    through_both_exporters("undetermined", Node("Pad")),
    (raised_in("max", "similarity"), in_lines(5, at("similarity", "similarity", **INVALID))),
    (at("remove_inplace_ops", stage=ExportStage.DECOMPOSE), specimen("cos", kind=Flaw.LOST_WRITE)),
    (asserting("one_pass", 7), asserting("another_pass", 7)),
    [quantized(op, "qint8") for op in ("relu", "sigmoid")],
    [in_the_capture(op, f"torch.classes.{op} has no field") for op in ("conv", "linear")],
    (in_the_casts("bfloat16", **RAISES), in_the_casts("bfloat16", **INVALID)),
    (at("permute", "permute"), specimen("permute", traits=["half precision"], **SEGFAULT)),
    [in_lines(5, one) for one in RANK_AND_DTYPE],
    (at("pad", "pad"), replace(specimen("pad", symptom=Symptom.CRASH, kind=Crash("9")), core="new_empty")),
    (at("copy", "copy"), at("copy", "matrix_power", **INVALID)),
    (
        at("_pad_wrap", "pad", traits=["mode='wrap'"]),
        specimen("pad", traits=["mode='wrap'"], symptom="crash", kind=Crash("9")),
    ),
    POOLING,
    VALUES,
    (at("f", symptom=Symptom.DTYPE), at("f", traits=["mixed dtypes"], **INVALID | {"kind": Flaw.TYPES_DIFFER})),
    (at("f", traits=["a 0-d tensor"], **RAISES), at("f", traits=["a 0-d tensor"], **INVALID)),
    [dynamo(at(op, op, symptom=Symptom.DTYPE), Mechanism.ALIAS) for op in ("div", "sub")],
    [dynamo(at(op, op, kind=Flaw.FLOAT32_PRECISION), Mechanism.FLOAT32_CONSTANT) for op in ("div", "sub")],
    [at(op, op, traits=["integers"], **NOT_ALLOWED) for op in ("relu", "mm")],
    (in_a_pass("Fusion"), dynamo(in_a_pass("Fusion", "cos", symptom=Symptom.SHAPE))),
    (in_a_rule("Add", 1e-9), in_a_rule("Mul", 1.000001)),
    [in_a_kernel(node, Trait.LARGE_INTEGERS) for node in ("ReduceSum", "ReduceProd")],
    (at("_trunc", "div", traits=["rounding_mode='trunc'"]), at("_trunc", "floor_divide", **INVALID)),
    (at("clamp_min", "clamp_min"), at("clamp_max", "clamp_max")),
    (
        at("f", traits=["an empty tensor"], **INVALID | {"node": "Reshape"}),
        at("view", "view", traits=["an empty tensor"]),
    ),
]
STRANGERS = [
    (specimen(**FROZEN), specimen("cos", **FROZEN)),
    (specimen(**FROZEN), specimen()),
    (inferred("unfold"), at("unfold", "unfold")),
    [through_both_exporters("undetermined", Node("Pad"), kind=Wording(words))[0] for words in ("mode", "rank")],
    (raised_in("_helper_of_many", "similarity"), in_lines(5, at("similarity", "similarity", **INVALID))),
    (at("remove_inplace_ops", stage=ExportStage.DECOMPOSE, **RAISES), specimen("cos", kind=Flaw.LOST_WRITE)),
    (asserting("one_pass", 7), asserting("one_pass", 9)),
    [quantized(op, "quint8") for op in ("relu", "sigmoid")],
    (quantized("relu", "qint8"), quantized("sigmoid", "qint8", **RAISES)),
    (in_the_capture("conv", "torch.classes.conv has no field"), in_the_capture("conv", "no such key")),
    (in_the_casts("bfloat16", **INVALID), in_the_casts("float64", **INVALID)),
    (at("permute", "permute"), specimen("permute", traits=["an empty tensor"], **SEGFAULT)),
    [in_lines(50, one) for one in RANK_AND_DTYPE],
    [dynamo(in_lines(5, one)) for one in RANK_AND_DTYPE],
    [in_lines(5, at("pad", "pad", traits=traits)) for traits in ([], ["mode='wrap'"])],
    (at("f"), at("g")),
    (at("size", "squeeze"), at("size", "flatten", **INVALID)),
    (at("_slice_helper", "flip"), at("_slice_helper", "narrow")),
    (at("clamp_min", "clamp_min"), at("clamp_max", "clamp_max", symptom=Symptom.DTYPE)),
    (at("f", traits=["an empty tensor"], **INVALID), at("view", "view", traits=["an empty tensor"])),
    (in_a_kernel("ReduceSum"), in_a_kernel("ReduceProd")),
    (in_a_kernel("ReduceSum", Trait.EMPTY), in_a_kernel("ReduceSum", Trait.LARGE_INTEGERS)),
    (at("f"), dynamo(at("f"))),
    (at("f"), at("f", "cos", stage=ExportStage.DECOMPOSE, **INVALID)),
    (at("f"), at("f", symptom=Symptom.DTYPE)),
    (at("f"), at("f", **RAISES)),
    (at("f", traits=["a 0-d tensor"], **INVALID), at("f", traits=["an empty tensor"], **INVALID)),
    (specimen(traits=["ceil_mode="]), specimen(traits=["divisor_override="])),
    (dynamo(at("div", symptom=Symptom.DTYPE), Mechanism.ALIAS), dynamo(at("sub", symptom=Symptom.DTYPE))),
    [dynamo(at(op, op), Mechanism.ALIAS) for op in ("div", "sub")],
    (at("relu", traits=["integers"], **NOT_ALLOWED), at("softmax", traits=["integers", "dtype="], **NOT_ALLOWED)),
    (in_a_pass("Fusion"), in_a_pass("OtherFusion")),
    (in_a_pass("ConstantFolding"), in_a_pass("ConstantFolding", "cos", symptom=Symptom.SHAPE)),
    (in_a_rule("Add", 1e-9), in_a_rule("Mul", 0.25)),
    [specimen(op, blame=Blame("onnxruntime")) for op in ("sin", "cos")],
    [replace(specimen("abs", symptom=one), stand_ins=(0,)) for one in (Symptom.VALUE, Symptom.SHAPE)],
]


@pytest.mark.parametrize(("one", "other"), TWINS)
def test_twins_have_two_ids_and_one_cause(one, other):
    assert signature(one) != signature(other)
    assert cause(one) == cause(other)


@pytest.mark.parametrize(("one", "other"), STRANGERS)
def test_another_bug_beside_it_has_another_cause(one, other):
    assert cause(one) != cause(other)


def test_a_whole_model_joins_a_cause_only_if_an_experiment_has_named_its_function():
    assert cause(in_a_script(at("f"), "a.py")) == cause(at("f"))
    assert cause(in_a_script(specimen(), "a.py")) != cause(in_a_script(specimen(), "b.py"))


# With several specimens of one id, some of which have different causes.
POOL = [found for pair in (*TWINS, *STRANGERS) for found in pair]
POOL += [specimen(traits=traits) for traits in (["ceil_mode="], ["ceil_mode=", "divisor_override="], ["zeros"])]
POOL += [specimen(dtype=dtype, opset=opset) for dtype in ("float16", "float32", "float64") for opset in (9, 17)]
POOL += [dynamo(at("div", symptom=Symptom.DTYPE)), replace(specimen(size=2), is_confirmed=False)]


def test_of_any_two_specimens_of_one_finding_the_same_cause_leads_in_either_order():
    for one, other in combinations(POOL, 2):
        if signature(one) == signature(other) and cause(one) != cause(other):
            kept = [Kept(found, (), "") for found in (one, other)]
            assert best_few(kept)[0] == best_few(kept[::-1])[0]


def contents(path, shards):
    with Corpus(path, create=True) as target, target.writing():
        for number, shard in enumerate(shards):
            with Corpus(path.with_suffix(f".{number}"), create=True) as source:
                with source.writing():
                    origin = source.begin(1, {}, {}, ())
                    for found in shard:
                        source.add(found, origin)
                merge(target, source)
        return {one.id: (one.cause, one.title, target.kept(one.id)) for one in target.findings()}


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(range(len(POOL))), min_size=12, max_size=30), st.randoms(use_true_random=True))
def test_the_same_findings_added_or_merged_in_any_order_give_the_same_ids_and_causes(chosen, random):
    found = [POOL[index] for index in chosen]
    shards = [[] for _ in range(random.randint(1, 3))]
    for one in random.sample(found, len(found)):
        random.choice(shards).append(one)
    with tempfile.TemporaryDirectory() as folder:
        in_order, shuffled = contents(Path(folder, "a.db"), [found]), contents(Path(folder, "b.db"), shards)
    assert in_order == shuffled
    assert set(in_order) == {short_id(signature(one)) for one in found}


@pytest.fixture
def corpus(fuzz):
    with Corpus(Path("fuzz-corpus.db"), create=True) as corpus:
        yield corpus


def add(corpus, found):
    return corpus.add(found, corpus.begin(1, {}, {}, ()))


def test_an_ignored_twin_hides_nothing(corpus):
    ignored, _ = add(corpus, POOLING[0])
    corpus.update(ignored, status=Status.IGNORED)
    finding, is_news = add(corpus, POOLING[1])
    assert (is_news, corpus.finding(finding).status) == (True, Status.OPEN)
    assert corpus.finding(corpus.finding(ignored).cause).id == finding


def test_a_few_specimens_are_kept_and_no_blob_of_another(corpus):
    for size, dtype in enumerate(("float16", "float64", "float32", "bfloat16", "float32")):
        finding, _ = add(corpus, specimen(dtype=dtype, size=5000 - size))
    kept = [one.specimen for one in corpus.kept(finding)]
    assert (kept[0], len({one.dtypes for one in kept})) == (specimen(size=4996), 3)
    assert len(corpus.file.query("select id from blobs")) == 3
    corpus.remove(finding)
    assert corpus.file.query("select id from blobs") == corpus.file.query("select * from spares") == []


@pytest.mark.parametrize("by_a_merge", [False, True])
def test_an_earlier_releases_id_becomes_an_alias_with_its_status(corpus, by_a_merge):
    old, other = (add(corpus, specimen(op, blame=Blame("undetermined")))[0] for op in ("sin", "cos"))
    corpus.record_hits(corpus.begin(1, {}, {}, ()), {Hit(old, 17, "float32"): 5})
    with corpus.writing():
        corpus.file.execute("update findings set scheme = 1, status = 'filed', url = 'https://example.com/1'")
    if by_a_merge:
        with Corpus(Path("new.db"), create=True) as source:
            new, _ = add(source, specimen("sin"))
            assert merge(corpus, source) == 0
    else:
        new, is_news = add(corpus, specimen("sin"))
        assert not is_news
    found = corpus.finding(old)
    assert (found.id, found.blame, found.status, found.url[-1], found.hits) == (new, "exporter", "filed", "1", 5)
    assert {one.id for one in corpus.findings()} == {new, other}


def test_a_cause_is_one_row_one_report_and_one_decision(fuzz, corpus):
    twins = [add(corpus, found)[0] for found in VALUES]
    alone, _ = add(corpus, specimen("cos"))
    shared = corpus.finding(twins[0]).cause
    assert {line.split()[0] for line in fuzz("list").out.splitlines()} == {shared, alone}
    assert {line.split()[0] for line in fuzz("list --expand").out.splitlines()} == {*twins, alone}
    assert {row["id"] for row in fuzz("list --json --cause", shared[:6]).json} == set(twins)
    shown = fuzz("show --no-extent --json", shared).json
    assert {shown["id"], *shown["twins"]} == set(twins)

    assert fuzz("report --workers 1", shared).status == 0
    assert [folder.name for folder in Path("reports").iterdir()] == [shared]
    (twin,) = shown["twins"]
    assert f"- {corpus.finding(twin).title[:9]}" in Path("reports", shared, "report.md").read_text()

    assert fuzz("triage", shared, "ignored").status == 0
    assert [row["id"] for row in fuzz("list --json --status open").json] == [alone]
    assert fuzz("list --cause c-zz").status == 2


def test_lesser_impacts_are_counted_once_there_are_enough_rows(fuzz, corpus):
    for number in range(20):
        add(corpus, dynamo(at(f"f{number}x", "add")))
    low, _ = add(corpus, specimen(traits=["an empty tensor"], size=0, opset=9, **RAISES))
    ran = fuzz("list")
    assert (len(ran.out.splitlines()), "1 cause of low impact" in ran.err) == (20, True)
    assert [line.split()[0] for line in fuzz("list --impact low").out.splitlines()] == [low]
    assert len(fuzz("list --json").json) == len(fuzz("list --all").out.splitlines()) == 21


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--blame onnxruntime", "onnxruntime-optimizer (1)"),
        ("--blame onnxruntime --symptom value", "onnxruntime-optimizer (1)"),
        ("--blame exporter --symptom value", "--symptom value. These have some: shape (1)"),
        ("--op torch.COS", "cos (1)"),
        ("--opset 10", "9 (1), 17 (1)"),
        ("--op tan", "--all has 1"),
    ],
)
def test_an_empty_list_names_the_near_values_that_have_some(fuzz, corpus, flags, advice):
    add(corpus, in_a_pass("Fusion"))
    add(corpus, specimen("cos", opset=9, symptom=Symptom.SHAPE))
    corpus.add_pending(specimen("tan"), corpus.begin(1, {}, {}, ()))
    ran = fuzz(f"list {flags}")
    assert (ran.status, ran.out, advice in ran.err) == (0, "", True), ran.err
