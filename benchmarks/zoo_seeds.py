"""Runs each architecture of the zoo once, and writes the seeds that campaigns mutate.

Needs `pip install transformers`. Usage: zoo_seeds.py
"""

import json

import torch
import transformers
from zoo_parts.architectures import ARCHITECTURES, build

from generators.harvest.cutting import Cutter
from generators.harvest.recording import Recording
from generators.harvest.seeds import ZOO_FILE, ops_of, seed_to_json


def main():
    cutter, seeds = Cutter(), []
    for name in ARCHITECTURES:
        model, inputs, _ = build(name)
        recording = Recording(model, inputs)
        with recording.watching():
            model(**inputs)
        harvest = cutter.harvest(recording)
        seeds += harvest.seeds
        left_out = ", ".join([*harvest.outside, *harvest.unusable]) or "nothing"
        print(f"{name}: {len(harvest.seeds)} new seeds from {harvest.calls} calls; left out: {left_out}", flush=True)
    origin = {
        "torch": torch.__version__,
        "transformers": transformers.__version__,
        "architectures": list(ARCHITECTURES),
    }
    rows = [origin, *map(seed_to_json, seeds)]
    ZOO_FILE.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))
    print(f"{len(seeds)} seeds with {len(ops_of(seeds))} ops, in {ZOO_FILE.stat().st_size >> 10} KB")


if __name__ == "__main__":
    main()
