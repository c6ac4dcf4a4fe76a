"""What brings a failure on, in a few words: the code as it is spelled, and what is unusual about its tensors.

Only what is in the case is said. In a minimal one, that is what shrinking could not take away.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from corpus.corners import given_tensors, turns_on_its_shape
from corpus.findings import Specimen
from corpus.output.wording import listed
from generators.program import graph_text
from generators.program.program import AUTOCAST, LEAF_KINDS, Call, DType, Program, Tensor
from generators.program.render import OPERATORS, render_expression, render_values
from generators.program.traits import DTYPE_TRAITS, Trait
from generators.program.values import in_64_bits, to_array
from generators.shrink.order import plain_values
from oracles.results.failures import Symptom
from oracles.stages import Stage

_LONGEST_CODE = 120
_MOST_CALLS, _MOST_TENSORS, _MOST_ELEMENTS, _MOST_REMARKS = 4, 3, 4, 3
_LARGE = 20
_VALUE_NAME = re.compile(r"\b[xcbpv]\d+\b")


def trigger_words(specimen: Specimen, is_minimal: bool = True) -> str:
    """For example "torch.divide(x, 2) on int64" or "torch.any(x) with x = [-1.0, 1.0]"."""
    program = specimen.case.program
    names = _tensor_names(program)
    code = _code(program, names)
    is_whole = len(code) <= _LONGEST_CODE
    words = [code if is_whole else _outline(program), *_autocast(program)]
    if specimen.stand_ins and len(specimen.stand_ins) == len(program.calls):
        words.append("(like other ops)")
    tensors = dict(zip(names.values(), given_tensors(specimen), strict=True))
    if not is_whole:  # no name has been shown
        tensors = {f"input {index}": tensor for index, tensor in enumerate(tensors.values(), 1)}
    dtypes, remarks = specimen.dtypes, []
    if _needs_a_dtype(specimen):
        if len(dtypes) == 1 or len(tensors) > _MOST_TENSORS:
            words.append(f"on {listed(dtypes)}")
        else:
            remarks += [f"{tensor.dtype} {name}" for name, tensor in tensors.items()]
    elif len(dtypes) > 1:  # a mask is not told from an index by the code alone
        remarks += [f"a bool {name}" for name, tensor in tensors.items() if tensor.dtype == "bool"]
    remarks += [*_kinds(program, tensors), *_values(specimen, tensors, is_minimal)][:_MOST_REMARKS]
    remarks += _shapes(specimen, tensors)
    return " ".join([*words, f"with {listed(remarks)}"] if remarks else words)


def _needs_a_dtype(specimen: Specimen) -> bool:
    has_a_trait = any(traits & DTYPE_TRAITS for traits in specimen.traits.values())
    return has_a_trait and bool(set(specimen.dtypes) - {"float32"})


def _needs_rank_0(specimen: Specimen) -> bool:
    """If not, a 0-d tensor stands for a number, such as a count of steps, and its value tells more than its shape."""
    return any(Trait.RANK_0 in traits for traits in specimen.traits.values())


def _tensor_names(program: Program) -> dict[str, str]:
    letters = "xyzw"
    is_few = len(program.leaves) <= len(letters)
    return {leaf.name: letters[index] if is_few else leaf.name for index, leaf in enumerate(program.leaves)}


def _code(program: Program, tensor_names: Mapping[str, str]) -> str:
    """On one line. A result that is read once is written where it is read."""
    uses = Counter([*(name for call in program.calls for name in call.reads()), *program.outputs])
    written, statements = dict(tensor_names), []
    for call in program.calls:
        expression = _VALUE_NAME.sub(lambda name: written.get(name[0], name[0]), render_expression(call))
        is_read_once = len(call.results) == 1 and uses[call.results[0]] == 1 and not call.unpacks
        if call is program.calls[-1] or not any(uses[name] for name in call.results):
            statements.append(expression)
        elif is_read_once and call.results[0] not in program.outputs:
            written[call.results[0]] = f"({expression})" if call.spelling in OPERATORS else expression
        else:
            statements.append(f"{', '.join(call.results)} = {expression}")
    return "; ".join(statements)


def _outline(program: Program) -> str:
    names = [_call_outline(call) for call in program.calls]
    if sum(map(len, names)) > _LONGEST_CODE:
        names = [call.op for call in program.calls]
    return " then ".join(names if len(names) <= _MOST_CALLS else [*names[:2], "…", names[-1]])


def _call_outline(call: Call) -> str:
    name = f"nn.{call.layer.name}" if call.layer else call.op
    modes = [arg.name if isinstance(arg, DType) else repr(arg) for arg in call.args if isinstance(arg, DType | str)]
    plain = ((key, value) for key, value in call.options if key != AUTOCAST)
    keywords = [f"{key}={value!r}" if isinstance(value, str | int | float) else f"{key}=…" for key, value in plain]
    return f"{name}(…, {', '.join(modes + keywords)})" if modes or keywords else name


def _autocast(program: Program) -> Iterator[str]:
    if dtype := next(filter(None, (call.autocast for call in program.calls)), None):
        yield f"under autocast to {dtype.name}"


def _kinds(program: Program, tensors: Mapping[str, Tensor]) -> Iterator[str]:
    """Which tensors the exporter knows the values of, and which are used twice by one call."""
    for kind in LEAF_KINDS[1:]:
        names = [name for leaf, name in zip(program.leaves, tensors, strict=True) if leaf.kind == kind]
        if names:
            word = graph_text.KINDS[kind] if program.is_a_graph else kind
            article = "an" if word[0] in "io" else "a"
            yield f"{listed(names)} as {f'{article} {word}' if len(names) == 1 else word + 's'}"
    for leaf, name in zip(program.leaves, tensors, strict=True):
        if any(call.reads().count(leaf.name) > 1 for call in program.calls):
            yield f"the same {name} twice"


def _values(specimen: Specimen, tensors: Mapping[str, Tensor], is_minimal: bool) -> Iterator[str]:
    """Only what runs a model sees its inputs' values."""
    untold = []
    for index, (leaf, (name, tensor)) in enumerate(zip(specimen.case.program.leaves, tensors.items(), strict=True)):
        array = to_array(tensor)
        is_seen = specimen.failure.stage == Stage.RUN or leaf.kind != "input"
        is_the_only_index = index > 0 and tensor.size == 1 and array.dtype.kind in "iu" and not array.any()
        if not tensor.shape and not _needs_rank_0(specimen):
            yield f"{name} = {render_values(array)}"
            continue
        if not is_seen or is_the_only_index or np.array_equal(array, plain_values(tensor.dtype, tensor.shape)):
            continue
        wide = in_64_bits(array)
        if tensor.size <= _MOST_ELEMENTS:
            yield f"{name} = {render_values(array)}"
        elif not np.isfinite(wide).all():
            yield f"{wide[~np.isfinite(wide)][0]} in {name}"
        elif np.abs(wide).max() >= _LARGE:
            yield f"{array.flat[np.abs(wide).argmax()]} in {name}"
        elif not wide.any():
            yield f"zeros in {name}"
        else:
            untold.append(name)
    if untold and is_minimal and specimen.failure.difference == Symptom.VALUE:
        yield f"certain values in {listed(untold)}" if len(untold) < _MOST_TENSORS else "certain values"


def _shapes(specimen: Specimen, tensors: Mapping[str, Tensor]) -> Iterator[str]:
    shapes = [list(tensor.shape) for tensor in tensors.values()]
    if specimen.case.program.is_dynamic:
        yield _dynamic_shape(specimen, tensors)
    elif empty := [name for name, tensor in tensors.items() if not tensor.size]:
        yield f"an empty {empty[0]} of shape {list(tensors[empty[0]].shape)}"
        rank = len(tensors[empty[0]].shape)
        others = [f"{name} of shape {list(one.shape)}" for name, one in tensors.items() if len(one.shape) != rank]
        yield from others[:1]
    elif scalars := [name for name, tensor in tensors.items() if not tensor.shape]:
        if _needs_rank_0(specimen):
            yield f"a 0-d {listed(scalars)}"
    elif not turns_on_its_shape(specimen):
        return
    elif specimen.passing_shape:
        yield f"{next(iter(tensors))} of shape {shapes[0]} (not {list(specimen.passing_shape)})"
    elif _needs_a_dtype(specimen) and specimen.failure.difference != Symptom.SHAPE:
        return  # that is its trigger, and no experiment has shown that a shape is another
    elif any(shape != shapes[0] for shape in shapes) and len(shapes) <= _MOST_TENSORS:
        yield f"shapes {listed(map(str, shapes))}"
    elif specimen.failure.difference == Symptom.SHAPE:  # the shapes that follow would mean nothing without it
        yield f"{next(iter(tensors))} of, say, shape {shapes[0]}"
    elif (
        len(shapes) == 1 and len(shapes[0]) > 1 and not specimen.case.program.calls[-1].op.endswith(("1d", "2d", "3d"))
    ):
        yield f"a {len(shapes[0])}-d {next(iter(tensors))}"


def _dynamic_shape(specimen: Specimen, tensors: Mapping[str, Tensor]) -> str:
    for leaf, (name, tensor) in zip(specimen.case.program.leaves, tensors.items(), strict=True):
        if leaf.value.shape != tensor.shape:
            return f"a dynamic {name} of shape {list(tensor.shape)}, exported at {list(leaf.value.shape)},"
    return "dynamic axes"
