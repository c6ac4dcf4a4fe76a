"""What came of a file, in lines of text."""

from collections.abc import Iterator, Mapping

from corpus.output import titles
from fuzzer.models.checked import NOT_SEARCHED, Checked, Excused, Problem
from fuzzer.models.input_search import Search
from generators.program.program import Tensor
from generators.program.values import to_array
from oracles.results.failures import Depth, Symptom, Verdict

_FEW_VALUES = 12
_FEW_TENSORS = 4
_EXCUSES = {
    Excused.KNOWN: "--known lists it",
    Excused.IGNORED: "it is set aside in the corpus",
    Excused.BASELINE: "the baseline has it too",
}


def heading(problem: Problem) -> str:
    failure, blame = problem.specimen.failure, problem.specimen.blame
    who = f", blame: {blame.project}" if failure.verdict != Verdict.UNSPECIFIED else ""
    where = f", in {place}" if (place := titles.describe_place(blame)) else ""
    return f"({failure.symptom}{who}{where})"


def details(checked: Checked, problem: Problem) -> list[str]:
    return list(filter(None, _details(checked, problem)))


def _details(checked: Checked, problem: Problem) -> Iterator[str]:
    specimen, failure, whole = problem.specimen, problem.specimen.failure, problem.whole.failure
    if whole.breaking_input:
        yield f"It {whole.breaking_input}: {_tensors(checked.breaking_tensors(problem))}"
    if specimen.case != problem.whole.case:
        yield whole.message
    if problem.verdict == Verdict.BUG and (specimen.case != problem.whole.case or specimen.ops):
        yield f"Cut down to: {titles.title(specimen)}"
    yield failure.message if specimen.case == problem.whole.case or failure.message != whole.message else ""
    yield failure.user_line
    yield failure.user_module and f"In the module {failure.user_module}"
    if failure.depth and (failure.depth != Depth.CPU or failure.symptom != Symptom.RUNTIME_ERROR):
        yield f"{failure.backend}: {failure.depth.meaning}"
    yield from specimen.blame.evidence
    yield from (f"See {location}" for location in specimen.blame.functions[:3])
    if problem.stored_as:
        yield f"Stored as {problem.id}." if problem.is_new else f"Already known as {problem.id}."
    elif problem.verdict != Verdict.UNSPECIFIED:
        yield f"Its id is {problem.id}."
    if problem.excused:
        yield f"It does not count, since {_EXCUSES[problem.excused]}."


def output_errors(checked: Checked) -> Iterator[str]:
    """Of a comparison."""
    if not (measured := checked.measurement) or not measured.errors:
        return
    has_backends = len({error.backend for error in measured.errors}) > 1
    yield f"Judged by {measured.judged_by}."
    for error in measured.errors:
        yield f"Output {error.name!r}{f' on {error.backend}' if has_backends else ''}: {error}."


def coverage(checked: Checked) -> Iterator[str]:
    """On which inputs the verdict rests."""
    if checked.made_up:
        yield f"Its inputs were made up: {_shapes(checked.made_up)}. Give others with --inputs, --shape or --dim."
    if NOT_SEARCHED in checked.unchecked:
        yield f"Note: {NOT_SEARCHED}."
    if search := checked.search:
        yield f"{checked.inputs_judged} {'input' if checked.inputs_judged == 1 else 'inputs'} judged, {_sizes(search)}."
        if search.in_part:
            yield f"{search.in_part} more were judged only in part, since something was left open."
        if search.dropped:
            yield f"{search.dropped} more were dropped, since the model itself does not take them."
        yield from (f"Note: {note}." for note in search.notes)


def _sizes(search: Search) -> str:
    ranges = [f"{name} from {least} to {most}" for name, (least, most) in search.sizes.items() if least < most]
    if ranges:
        return f"with {', '.join(ranges)}"
    return "all of the example's sizes" + ("" if search.sizes else ": no axis is declared dynamic")


def _tensors(tensors: Mapping[str, Tensor]) -> str:
    if len(tensors) > _FEW_TENSORS:
        return _shapes(tensors)
    arrays = {name: to_array(tensor) for name, tensor in tensors.items()}
    return "; ".join(
        f"{name} {array.dtype}{list(array.shape)}"
        + (f" = {' '.join(str(array).split())}" if array.size <= _FEW_VALUES else "")
        for name, array in arrays.items()
    )


def _shapes(tensors: Mapping[str, Tensor]) -> str:
    """A cache has dozens of inputs of one form."""
    forms: dict[str, list[str]] = {}
    for name, tensor in tensors.items():
        forms.setdefault(f"{tensor.dtype}{list(tensor.shape)}", []).append(name)
    named = {
        form: ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more"
        for form, names in forms.items()
    }
    return "; ".join(f"{names} {form}" for form, names in named.items())
