"""The rewrite rules that every dynamo export applies. Rules of one name, such as `x + 0` and `0 + x`, count once."""

from onnxscript import rewriter

from oracles.exporters.rewrite_rules import name_of

_NO_INTEGER_CONV = "no torch op is translated to ConvInteger or QLinearConv"

LEFT_OUT = {  # by name, each with its reason
    "Dropout rule": "the exporter gives Dropout its ratio and mode as inputs, never as attributes",
    "Flatten2Reshape": "flatten is decomposed to a view before it can be translated to Flatten",
    "NormalizePadFormatConv": "the exporter never sets auto_pad",
    "NormalizePadFormatConvInteger": _NO_INTEGER_CONV,
    "FuseConvIntegerPad": _NO_INTEGER_CONV,
    "RemoveOptionalBiasFromQLinearConv": _NO_INTEGER_CONV,
}


def names():
    return list(dict.fromkeys(map(name_of, rewriter._DEFAULT_REWRITE_RULES)))
