"""What the campaigns of a corpus have reached inside the libraries, and what they have not.

python benchmarks/reach.py CORPUS --holes 30
"""

import argparse
import json
import os
import sqlite3
from contextlib import closing

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from reach_parts import branches, passes, rules

from oracles.results import reach


def places_in(corpus):
    with closing(sqlite3.connect(f"file:{corpus}?mode=ro", uri=True)) as connection:
        return {place for (row,) in connection.execute("select places from examples") for place in json.loads(row)}


def show_firing(what, fired, names, left_out):
    counted = [name for name in names if name not in left_out]
    missing = [name for name in counted if name not in fired]
    done, of_all = len(counted) - len(missing), len(fired.intersection(names))
    print(f"{what}: {done} of {len(counted)} ({done / len(counted):.0%}); with none left out, {of_all} of {len(names)}")
    print(f"  never fired: {', '.join(missing) or 'none'}")
    for reason in dict.fromkeys(left_out.values()):
        print(f"  left out, as {reason}: {', '.join(name for name in names if left_out.get(name) == reason)}")
    if wrongly := fired & left_out.keys():
        print(f"  left out, and fired all the same: {', '.join(sorted(wrongly))}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus")
    parser.add_argument("--holes", type=int, default=0, help="list this many functions with the most missed branches")
    options = parser.parse_args()
    places = places_in(options.corpus)
    for exporter in branches.FILES:
        branches.show(exporter, places, options.holes)
    names = rules.names()
    show_firing("onnxscript's rules", {one for one in names if reach.rule(one) in places}, names, rules.LEFT_OUT)
    names = passes.names()
    fired = {one for one in names if reach.backend_pass("onnxruntime", one) in places}
    show_firing("ONNX Runtime's passes", fired, names, passes.LEFT_OUT)


if __name__ == "__main__":
    main()
