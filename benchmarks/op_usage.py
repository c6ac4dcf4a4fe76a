"""Counts the architectures of the zoo that call each catalogued op, and writes the table that impact is rated by.

Needs `pip install transformers`. Usage: op_usage.py
"""

import json
from collections import Counter, defaultdict
from pathlib import Path

import torch
import transformers
from torch.overrides import TorchFunctionMode
from zoo_parts.architectures import ARCHITECTURES, build

from generators.catalogue import find_op
from generators.program.program import atoms, family

TABLE = Path(__file__).parents[1] / "corpus" / "op_usage.json"
# Python's operators, where they do not arrive under their op's name.
OPERATORS = {
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "invert": "bitwise_not",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "rdiv": "div",
    "rpow": "pow",
    "rsub": "sub",
}


class Calls(TorchFunctionMode):
    """Each op that a model's own code calls, and whether it computes with floats or only with integers."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "").strip("_")
        tensors = list(filter(torch.is_tensor, atoms(args))) or list(filter(torch.is_tensor, atoms(result)))
        if tensors and (op := find_op(OPERATORS.get(name, name)) or find_op(f"{name}_")):
            self.seen.add((family(op), "floats" if any(map(torch.is_floating_point, tensors)) else "integers"))
        return result


def main():
    counts = defaultdict(Counter)
    for name in ARCHITECTURES:
        model, inputs, _ = build(name)
        with torch.no_grad(), Calls() as calls:
            model(**inputs)
        for op, kind in calls.seen:
            counts[op][kind] += 1
    rows = ",\n".join(f"    {json.dumps(op)}: {json.dumps(counts[op], sort_keys=True)}" for op in sorted(counts))
    versions = json.dumps(f"torch {torch.__version__}, transformers {transformers.__version__}")
    TABLE.write_text(
        f'{{\n  "measured_with": {versions},\n  "architectures": {len(ARCHITECTURES)},\n  "ops": {{\n{rows}\n  }}\n}}\n'
    )
    print(f"{len(ARCHITECTURES)} architectures call {len(counts)} ops")


if __name__ == "__main__":
    main()
