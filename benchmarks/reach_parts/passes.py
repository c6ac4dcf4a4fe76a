"""The graph transformers that ONNX Runtime applies on the CPU, and the rules inside them."""

from oracles.backends.onnxruntime_passes import passes_for

_OTHER_PROVIDERS = "it acts only on nodes of other providers"
_NOT_EMITTED = "it needs an operator that neither exporter emits"
_SESSION_OPTION = "it needs a session option"

LEFT_OUT = {  # by name, each with its reason
    "BiasDropoutFusion": _OTHER_PROVIDERS,
    "BiasSoftmaxFusion": _OTHER_PROVIDERS,
    "GroupQueryAttentionFusion": _OTHER_PROVIDERS,
    "GroupQueryAttentionPreNormFusion": _OTHER_PROVIDERS,
    "MatMulActivationFusion": _OTHER_PROVIDERS,
    "MemcpyTransformer": _OTHER_PROVIDERS,
    "SwiGluFusion": _OTHER_PROVIDERS,
    "DynamicQuantizeMatMulFusion": _NOT_EMITTED,  # DynamicQuantizeLinear
    "GemmSumFusion": _NOT_EMITTED,  # Sum
    "LabelEncoderFusion": _NOT_EMITTED,  # LabelEncoder
    "MatMulIntegerToFloatFusion": _NOT_EMITTED,  # MatMulInteger
    "CastChainElimination": _SESSION_OPTION,
    "FreeDimensionOverrideTransformer": _SESSION_OPTION,
}


def names():
    return passes_for(["CPUExecutionProvider"])
