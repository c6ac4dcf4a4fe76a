"""What an `export.py` may do once the model is ONNX. It gets the text of the functions that it uses."""

from typing import Any
from unittest import mock

import onnx


def without_rule(name: str) -> Any:
    """While active, onnxscript's optimizer leaves out this rule. An unnamed one goes by the ops that it matches."""
    from onnxscript.rewriter import RewriteRule

    try_rewrite = RewriteRule.try_rewrite

    def try_any_other(rule: Any, *args: Any, **kwargs: Any) -> Any:
        own = rule.name or "+".join(str(node.op) for node in rule._target_pattern) + " rule"
        return None if own == name else try_rewrite(rule, *args, **kwargs)

    return mock.patch.object(RewriteRule, "try_rewrite", try_any_other)


def put_inputs_in_order(model: onnx.ModelProto, names: list[str], unused: dict[str, tuple[int, list[Any]]]) -> None:
    """An exporter may drop the inputs that it does not use, and put keywords in another order."""
    model.graph.input.extend(onnx.helper.make_tensor_value_info(name, *kind) for name, kind in unused.items())
    model.graph.input.sort(key=lambda value: names.index(value.name) if value.name in names else len(names))
