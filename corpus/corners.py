"""What a failing case needs that real models seldom have, read from its own tensors and arguments."""

import math
import re
from enum import StrEnum

from corpus.findings import Specimen
from generators.program.dtypes import FLOATS
from generators.program.elements import elements
from generators.program.program import DType, Program, Tensor
from generators.program.traits import Keyword, Trait
from oracles.results.failures import DEATHS, TYPE_FLAWS, Flaw, Symptom

_EVERYDAY_DTYPES = ("float32", "float16", "int64", "int32", "bool", "complex64")
_QUANTIZED_DTYPES = ("int8", "uint8", "qint8", "quint8")
_WIDE_FLOATS = ("float64", "complex128")
_BEYOND_FLOAT32 = 2**24  # the first integer whose successor a float32 cannot hold
_LARGE, _HUGE = 50, 1e6  # logits and masks may lie between these
_TINY = 1e-9
_REFUSED_DTYPE = re.compile(r"does not allow (\w+) for ")


class Corner(StrEnum):
    """Each completes "it needs …"."""

    RANK_0 = "a 0-d tensor"
    EMPTY = "an empty tensor"
    NOT_FINITE = "inf or NaN"
    NEGATIVE_ZERO = "a negative zero"
    HUGE_VALUES = "values in the millions or beyond"
    TINY_VALUES = "values below a billionth"
    FLOAT64 = "float64"
    RARE_DTYPE = "a dtype that few exported models have"
    FORBIDDEN_DTYPE = "a dtype that the ONNX node does not allow"


_EDGES = {Trait.RANK_0: Corner.RANK_0, Trait.EMPTY: Corner.EMPTY}


def corners_of(specimen: Specimen) -> list[Corner]:
    """Shrinking has taken away those that the failure can do without."""
    program, failure = specimen.case.subject.program, specimen.failure
    if program is None:
        return []
    tensors, dtypes = given_tensors(specimen), dtypes_of(program)
    numbers = [atom for call in program.calls for atom in call.atoms() if isinstance(atom, float)]
    expected = failure.mismatch.expected if failure.mismatch and failure.difference == Symptom.VALUE else ""
    is_forbidden = failure.kind == Flaw.TYPE_TOO_NEW or _gives_a_forbidden_dtype(specimen)
    needs = {
        Corner.RANK_0: any(not tensor.shape for tensor in tensors),
        Corner.EMPTY: any(Trait.EMPTY in traits for traits in specimen.traits.values()),
        Corner.NOT_FINITE: not all(all(map(math.isfinite, elements(tensor))) for tensor in tensors)
        or not all(map(math.isfinite, numbers))
        or expected in ("nan", "inf", "-inf"),
        Corner.NEGATIVE_ZERO: failure.difference == Symptom.VALUE and any(map(_has_a_negative_zero, tensors)),
        Corner.HUGE_VALUES: failure.difference == Symptom.VALUE and any(map(_is_huge, tensors)),
        Corner.TINY_VALUES: failure.difference == Symptom.VALUE and any(map(_is_tiny, _inputs(specimen))),
        Corner.FLOAT64: not dtypes.isdisjoint(_WIDE_FLOATS),
        Corner.RARE_DTYPE: not is_forbidden and not dtypes <= {*_usual_dtypes(program), *_WIDE_FLOATS},
        Corner.FORBIDDEN_DTYPE: is_forbidden or failure.symptom == Symptom.ACCEPTS_INVALID,
    }
    return [corner for corner, is_needed in needs.items() if is_needed]


def _gives_a_forbidden_dtype(specimen: Specimen) -> bool:
    """One that the exporter has chosen itself is no corner: every such call meets it."""
    program, failure = specimen.case.subject.program, specimen.failure
    refused = _REFUSED_DTYPE.search(failure.message)
    is_the_exporters = program and refused and refused[1] not in dtypes_of(program)
    return failure.kind == Flaw.TYPE_NOT_ALLOWED and not is_the_exporters


def _usual_dtypes(program: Program) -> tuple[str, ...]:
    is_quantized = any(re.search("[qQ]uantize|QLinear|Integer$", op) for op in program.ops)
    return _EVERYDAY_DTYPES + _QUANTIZED_DTYPES if is_quantized else _EVERYDAY_DTYPES


def likely_corners(specimen: Specimen) -> list[Corner]:
    """For a failure that has not been shrunk: those that shrinking seldom takes away."""
    failure, traits = specimen.failure, frozenset().union(*specimen.traits.values())
    if _gives_a_forbidden_dtype(specimen):
        return [Corner.FORBIDDEN_DTYPE]
    if failure.symptom in (Symptom.VALUE, *DEATHS):
        return []
    return [corner for trait, corner in _EDGES.items() if trait in traits]


def suspected_corners(specimen: Specimen) -> list[Corner]:
    """Also for one that has not been shrunk. The search tries everyday dtypes and values first, and those passed."""
    suspects = {Corner.FLOAT64, Corner.RARE_DTYPE, Corner.EMPTY}
    if specimen.failure.run:
        suspects |= {Corner.NOT_FINITE, Corner.HUGE_VALUES, Corner.TINY_VALUES}
    return [corner for corner in corners_of(specimen) if corner in suspects]


def needs_large_values(specimen: Specimen) -> bool:
    """Short of a corner: an overflow that takes a logit beyond the usual."""
    if specimen.case.subject.program is None or specimen.failure.difference != Symptom.VALUE:
        return False
    return any(_LARGE <= _largest(tensor) < _HUGE for tensor in given_tensors(specimen))


def options_needed(specimen: Specimen) -> list[str]:
    """The keywords that shrinking could not drop, and that do more than to give a telling shape."""
    traits = frozenset().union(*specimen.traits.values())
    return sorted({trait.name for trait in traits if isinstance(trait, Keyword) and trait.is_an_option})


def turns_on_its_shape(specimen: Specimen) -> bool:
    """Whether it may: it is about no dtype, and has no tensor whose shape is a reason by itself."""
    program, failure = specimen.case.subject.program, specimen.failure
    if program is None or not program.leaves or program.run_count > 1 or program.is_dynamic:
        return False
    if failure.difference == Symptom.DTYPE or failure.kind in (*TYPE_FLAWS, Flaw.TYPE_TOO_NEW, Flaw.NODE_TOO_NEW):
        return False
    return all(leaf.value.shape and leaf.value.size for leaf in program.leaves)


def given_tensors(specimen: Specimen) -> list[Tensor]:
    """The program's leaves, in the run that fails."""
    program = specimen.case.program
    return [leaf.value_in(min(specimen.failure.run, program.run_count - 1)) for leaf in program.leaves]


def dtypes_of(program: Program) -> set[str]:
    named = (atom.name for call in program.calls for atom in call.atoms() if isinstance(atom, DType))
    return {*named, *(leaf.value.dtype for leaf in program.leaves), *(one.dtype for one in program.layer_state)}


def _inputs(specimen: Specimen) -> list[Tensor]:
    leaves = specimen.case.program.leaves
    return [tensor for leaf, tensor in zip(leaves, given_tensors(specimen), strict=True) if leaf.kind == "input"]


def _is_tiny(tensor: Tensor) -> bool:
    return any(0 < abs(number) < _TINY for number in elements(tensor))


def _has_a_negative_zero(tensor: Tensor) -> bool:
    return any(number == 0 and math.copysign(1, number) < 0 for number in elements(tensor))


def _largest(tensor: Tensor) -> float:
    return max(map(abs, filter(math.isfinite, elements(tensor))), default=0)


def _is_huge(tensor: Tensor) -> bool:
    return _largest(tensor) >= (_HUGE if tensor.dtype in FLOATS else _BEYOND_FLOAT32)
