"""A program of ONNX nodes as a subject. Like a user's ONNX file, it is judged by a majority."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
import onnx

from generators.eager.execution import Rejected
from generators.inputs.space import InputSpace
from generators.onnx_ops.schemas import element_type
from generators.onnx_ops.tracing import Tracer
from generators.onnx_ops.traits import traits_by_op
from generators.onnx_ops.writing import feeds_of, write_model
from generators.program.program import Program, Tensor
from generators.program.traits import TraitsByOp
from oracles.backends.base import Failed, Refused
from oracles.backends.registry import FAST_WITNESS, REFERENCE, witnesses_for
from oracles.backends.running import node_values
from oracles.cases import OnnxFile
from oracles.checks.compare import compare
from oracles.checks.onnx_unspecified import first_window_in_the_padding, rounds_a_pool_up
from oracles.checks.open_in_graphs import why_it_is_open
from oracles.checks.tolerance import Spread
from oracles.onnx_graphs import graphs
from oracles.results.blame import ONNX
from oracles.results.failures import Excuse, Failure, Flaw, Verdict
from oracles.results.outputs import Feeds
from oracles.stages import Stage, during
from oracles.subjects.consensus import Consensus, find_consensus
from oracles.subjects.onnx_file import LoadedOnnxFile
from oracles.subjects.opinions import Electorate, claims_of, fit_the_claims, outputs_of

_OBJECTIONS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError)


class LoadedGraph(LoadedOnnxFile):
    is_held_to_the_spec = False  # one that breaks it is not even loaded
    is_drawn = True

    def __init__(self, program: Program, opset: int, quick: bool) -> None:
        """Raises `Rejected` for one that ONNX's checks do not pass. `quick` lets the first majority decide."""
        super().__init__(OnnxFile("", b"", ()))
        self.program, self._opset = program, opset
        self._electorate = Electorate.FIRST_MAJORITY if quick else Electorate.WITH_TENSORRT
        inferred = _inferred(write_model(program, opset))
        self._claims = claims_of(inferred.graph.output)
        self.model = self._checked(inferred)
        pools = rounds_a_pool_up(self.model)
        if pools and (reason := first_window_in_the_padding(pools, self.tensors)):
            raise Rejected(reason)
        self.feeds = feeds_of(program, self.model)

    def _checked(self, model: onnx.ModelProto) -> onnx.ModelProto:
        """Its outputs are declared as they are inferred. ONNX wants a rank even where it infers none."""
        for output in model.graph.output:
            if graphs.shape_of(output) is None:
                if (tensor := self.tensors.get(output.name)) is None:
                    raise Rejected("only a tensor can be an output")
                unknown = [None] * len(tensor.shape)
                output.type.CopyFrom(onnx.helper.make_tensor_type_proto(element_type(tensor.dtype), unknown))
            for dim in output.type.tensor_type.shape.dim:
                if dim.dim_param.startswith("unk__"):
                    dim.Clear()
        for graph in graphs.all_graphs(model.graph):
            graph.ClearField("value_info")
        try:
            with during(Stage.CHECK):
                onnx.checker.check_model(model)
        except _OBJECTIONS as error:
            raise Rejected(str(error)) from error
        return model

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """Raises `Rejected` if nothing runs one of its nodes."""
        return tracer_for(self._opset).trace(self.program)

    @cached_property
    def consensus(self) -> Consensus:
        return find_consensus(self.model, self.feeds, is_searched=True, electorate=self._electorate)

    def misfit(self) -> Failure | None:
        """Where shape inference is the odd one out, the model's outputs are declared wrongly."""
        expected, votes = self.consensus.expected, self.consensus.votes
        if expected is None or (failure := compare(expected, self._claims, Spread)) is None:
            return None
        is_settled = all(vote.is_settled for vote in votes)
        if reason := self.why_open(failure) if is_settled else "no majority stands against what ONNX infers":
            return replace(failure, verdict=Verdict.UNSPECIFIED, stage=Stage.CHECK, kind=Excuse(reason))
        message = f"{Flaw.INFERRED} {failure.message}"
        return replace(failure, stage=Stage.CHECK, kind=Flaw.INFERRED, message=message, project=ONNX)

    def why_open(self, failure: Failure) -> str:
        """Why the spec does not decide what the failure is about, if it does not."""
        for witness in witnesses_for(failure):
            values = node_values(self.model, self.feeds, witness)
            if reason := why_it_is_open(self.model, values, failure):
                return reason
        return ""

    def input_space(self) -> InputSpace | None:
        return None

    def traits(self, run: int = 0) -> TraitsByOp:
        tensors = {leaf.name: leaf.value for leaf in self.program.leaves}
        with suppress(Rejected):
            tensors = self.tensors
        return traits_by_op(self.program, self._opset, tensors)


def tracer_for(opset: int) -> Tracer:
    return Tracer(opset, _run_if_valid)


def _inferred(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        with during(Stage.CHECK):
            return onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except _OBJECTIONS as error:
        raise Rejected(str(error)) from error


def _run_if_valid(untyped: onnx.ModelProto, feeds: Feeds) -> Sequence[np.ndarray]:
    """By a witness whose results fit what is inferred, if one has such.

    The reference comes first, since it never crashes, unless there is not even a rank to hold it to.
    """
    model = _inferred(untyped)
    claims = claims_of(model.graph.output)
    arrays = None
    has_ranks = all(claim.shape is not None for claim in claims)
    for witness in (REFERENCE, FAST_WITNESS) if has_ranks else (FAST_WITNESS, REFERENCE):
        with suppress(Refused, Failed):
            arrays = outputs_of(witness, model, feeds)
            if all(claim.dtype for claim in claims) and fit_the_claims(claims, arrays):
                break
    if arrays is None:
        raise Rejected("neither witness runs the node")
    return arrays
