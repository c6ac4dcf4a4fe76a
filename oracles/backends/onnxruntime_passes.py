"""The passes of the installed ONNX Runtime, in the order in which blame leaves them out, and which of them fire."""

import os
import re
import tempfile
from collections import Counter
from collections.abc import Collection, Sequence

import onnx.parser
import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as state

# Its log names each graph transformer, but not the rules inside one. It ignores a name that it does not have.
_FUSING_RULES = """
    DivMulFusion FuseReluClip GemmSumFusion GemmTransposeFusion NotWhereFusion ConvAddFusion ConvMulFusion ConvBNFusion
    Pad_Fusion MatMul_BatchNormalization_Fusion LabelEncoderFusion ClipQuantRewrite ReluQuantRewrite
""".split()  # noqa: SIM905
_TIDYING_RULES = """
    NoopElimination EliminateSlice ExpandElimination UnsqueezeElimination PreShapeNodeElimination CastChainElimination
    CastElimination EliminateDropout EliminateIdentity
""".split()  # noqa: SIM905
# Leaving one of these out keeps many other passes from firing.
_GROUNDWORK = """
    CommonSubexpressionElimination ConstantSharing ConstantFolding Level1_RuleBasedTransformer
    Level2_RuleBasedTransformer
""".split()  # noqa: SIM905

_ANY_MODEL = '<ir_version: 8, opset_import: ["": 17]> any (float[1] x) => (float[1] y) { y = Neg(x) }'
_STDERR = 2
_INFO = 1
_REFUSALS: tuple[type[Exception], ...] = (
    RuntimeError,
    *(one for one in vars(state).values() if isinstance(one, type) and issubclass(one, Exception)),
)

RULES = frozenset([*_FUSING_RULES, *_TIDYING_RULES])
_HOLDERS_OF_RULES = frozenset(name for name in _GROUNDWORK if "RuleBased" in name)
_MOST_NAMINGS = 20  # of a rule in one process
_namings: Counter[str] = Counter()


def passes_for(providers: Sequence[object]) -> list[str]:
    """Fusions first, and a late pass before an early one, which may merely have prepared the ground for it."""
    # Every transformer is applied to any model. The one at fault is not used, since it may crash one of them.
    log = _log_of_loading(onnx.parser.parse_model(_ANY_MODEL).SerializeToString(), providers)
    logged = dict.fromkeys(re.findall(r"GraphTransformer (\S+) modified", log))
    latest_first = [name for name in reversed(logged) if name not in _GROUNDWORK]
    fusions = [name for name in latest_first if "Fusion" in name]
    others = [name for name in latest_first if name not in fusions]
    return [*fusions, *_FUSING_RULES, *others, *_TIDYING_RULES, *_GROUNDWORK]


def passes_that_fire(model: bytes, providers: Sequence[object]) -> set[str]:
    """A rule is named only its first few times, since that takes a session for each rule."""
    fired = _transformers_that_fire(model, providers)
    familiar = {rule for rule, count in _namings.items() if count >= _MOST_NAMINGS}
    if fired & _HOLDERS_OF_RULES and _some_rule_fires(model, providers, but_for=familiar):
        named = {rule for rule in RULES - familiar if _some_rule_fires(model, providers, but_for=RULES - {rule})}
        _namings.update(named)
        fired |= named
    return fired


def _some_rule_fires(model: bytes, providers: Sequence[object], but_for: Collection[str]) -> bool:
    return bool(_transformers_that_fire(model, providers, but_for) & _HOLDERS_OF_RULES)


def _transformers_that_fire(model: bytes, providers: Sequence[object], disabled: Collection[str] = ()) -> set[str]:
    return set(re.findall(r"GraphTransformer (\S+) modified: 1", _log_of_loading(model, providers, disabled)))


def _log_of_loading(model: bytes, providers: Sequence[object], disabled: Collection[str] = ()) -> str:
    options = ort.SessionOptions()
    options.log_severity_level = _INFO
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    with tempfile.TemporaryFile() as log:
        stderr = os.dup(_STDERR)
        os.dup2(log.fileno(), _STDERR)
        try:
            ort.InferenceSession(model, options, list(providers), disabled_optimizers=list(disabled), enable_fallback=0)
        except _REFUSALS:  # they are for a run to report; the log tells what came before
            pass
        finally:
            os.dup2(stderr, _STDERR)
            os.close(stderr)
        log.seek(0)
        return log.read().decode(errors="replace")
