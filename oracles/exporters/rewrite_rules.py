"""Watches and hastens onnxscript's rewrite rules. onnxscript is imported late: it takes seconds."""

import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from generators.origins import our_code
from oracles.exporters.swapping import swapped

_TRY_REWRITE = "onnxscript.rewriter.RewriteRule.try_rewrite"
PRIVATE_NAMES = (_TRY_REWRITE,)


@contextmanager
def watching_rules(skip: str = "") -> Iterator[list[str]]:
    """While active, the rule `skip` is left out, and the list collects those that change a model."""
    fired: list[str] = []
    try_rewrite = pkgutil.resolve_name(_TRY_REWRITE)

    def watched(rule: Any, model: Any, graph: Any, node: Any, **options: Any) -> Any:
        name, root = _name_and_root(rule)
        if name == skip or root not in ("", node.op_type):  # to be told so by the matcher takes most of the time
            return None
        replacement = try_rewrite(rule, model, graph, node, **options)
        if replacement is not None and name not in fired:
            fired.append(name)
        return replacement

    with swapped(_TRY_REWRITE, watched):
        yield fired


def name_of(rule: Any) -> str:
    return _name_and_root(rule)[0]


@cache
@our_code()
def _name_and_root(rule: Any) -> tuple[str, str]:
    """An unnamed rule goes by the ONNX ops that it matches. The root is the op at which a match starts, if one is."""
    pattern = rule._target_pattern
    identifier = pattern.output_nodes[0].op_identifier() if len(pattern.output_nodes) == 1 else None
    return rule.name or "+".join(str(node.op) for node in pattern) + " rule", identifier[1] if identifier else ""
