"""The passes of the installed ONNX Runtime, in the order in which blame leaves them out."""

import os
import re
import tempfile
from collections.abc import Sequence

import onnx.parser
import onnxruntime as ort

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


def passes_for(providers: Sequence[object]) -> list[str]:
    """Fusions first, and a late pass before an early one, which may merely have prepared the ground for it."""
    logged = dict.fromkeys(re.findall(r"GraphTransformer (\S+) modified", _verbose_log(providers)))
    latest_first = [name for name in reversed(logged) if name not in _GROUNDWORK]
    fusions = [name for name in latest_first if "Fusion" in name]
    others = [name for name in latest_first if name not in fusions]
    return [*fusions, *_FUSING_RULES, *others, *_TIDYING_RULES, *_GROUNDWORK]


def _verbose_log(providers: Sequence[object]) -> str:
    """Every transformer is applied to any model. The one at fault is not used, since it may crash one of them."""
    options = ort.SessionOptions()
    options.log_severity_level = 0
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    model = onnx.parser.parse_model(_ANY_MODEL).SerializeToString()
    with tempfile.TemporaryFile() as log:
        stderr = os.dup(_STDERR)
        os.dup2(log.fileno(), _STDERR)
        try:
            ort.InferenceSession(model, options, list(providers))
        finally:
            os.dup2(stderr, _STDERR)
            os.close(stderr)
        log.seek(0)
        return log.read().decode(errors="replace")
