"""Counts the wrong models that the oracles let through.

One node of an exported model is made wrong: a constant, an attribute, its op or an operand. The plant is kept if the
model stays valid, runs with the same shapes, and is off by over 1% when both models are widened to float64. The 1% is
of an output's largest finite magnitude, taken as at least 0.001. A wrong integer or bool, and a NaN or an infinity that
takes the place of another value, are always off, and so is a lost infinity. An element counts only if its unplanted
value is not NaN and within 1% of PyTorch's, and if the plant changes it at the model's own dtypes too.

A kept plant that is not reported as a bug is a miss. Programs must have no bug and no gap before the plant.
"""

import argparse
import itertools
import os
import random
import re
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # the workers import `benchmarks` too

from fuzzer.workers.pool import Pool
from fuzzer.workers.process import WorkerSettings
from generators.program.render import render
from oracles.cases import BadInput, Case, ProgramSubject, Script, Step
from oracles.remote import Died, InternalError, in_worker
from oracles.stages import Stage

worker_side = in_worker("benchmarks.missed_parts.worker_side")

PARTS = Path(__file__).resolve().parent / "missed_parts"
PLUGIN = str(PARTS / "plugin.py")
MODELS = {path.stem: path for path in sorted(PARTS.glob("models/*.py"))}
BACKENDS = ("onnxruntime",)
OPSETS = {"torchscript": range(9, 21), "dynamo": range(18, 24)}
# Every verdict takes a new export, and dynamo's are by far the slower.
DYNAMO_SHARE = 0.06
MODEL_PLANTS = {
    ("torchscript", 17): ("constant", "constant", "attribute", "op", "operand", "mask"),
    ("dynamo", 20): ("any", "mask"),
}
PROGRAM_ATTEMPTS, MODEL_ATTEMPTS = 24, 120
ROUND = 100
ERRORS = (BadInput, Died, InternalError)


@dataclass(frozen=True)
class Trial:
    name: str  # for --only
    case: Case
    verdict: str  # on the planted model
    detail: str  # the symptom of a bug, or else the message
    kind: str = ""
    plant: str = "nothing could be planted"
    tags: tuple[str, ...] = ()

    def __str__(self):
        subject = self.case.subject
        what = f" {','.join(subject.ops)} on {','.join(subject.dtypes)}" if subject.ops else ""
        said = f"{self.verdict}: {self.detail[:160]}" if self.detail else self.verdict
        return f"{self.name} {self.case.exporter} {self.case.opset}{what} | {self.plant} | {said}"


def cause_of(error):
    """An internal error holds a whole traceback."""
    causes = re.findall(r"^[\w.]+(?:Error|Exception): .*", str(error), re.MULTILINE)
    return causes[-1] if causes else str(error).strip().rpartition("\n")[2]


def verdict_of(worker, case):
    try:
        judgement = worker.judge(case, BACKENDS)
    except ERRORS as error:
        return "error", cause_of(error)
    if judgement.rejected:
        return "rejected", judgement.rejected
    if judgement.bugs:
        return "bug", f"{judgement.bugs[0].symptom}: {judgement.bugs[0].message}"
    if judgement.failures:
        failure = min(judgement.failures, key=lambda one: one.verdict != "gap")
        return str(failure.verdict), failure.message
    return ("unspecified", judgement.unchecked[0]) if judgement.unchecked else ("pass", "")


def try_plant(worker, name, case, kind, seed, attempts):
    """None if no plant counts."""
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "planted.onnx"))
        found = worker.call(worker_side.save_plant, case, kind, seed, attempts, path)
        if found is None:
            return None
        # As a part of the export, so that the oracles have no right model to compare it with.
        planted = replace(case, steps=(Step("planted", path, stage=Stage.EXPORT),))
        return Trial(name, case, *verdict_of(worker, planted), *found)


def try_program(worker, number, seed):
    """A trial, or why there is none."""
    rng = random.Random(f"{seed} {number}")
    exporter = "dynamo" if rng.random() < DYNAMO_SHARE else "torchscript"
    opset = rng.choice(OPSETS[exporter])
    try:
        program, has_pattern = worker.call(worker_side.draw, rng.getrandbits(63))
    except Died:
        return "rejected"
    if program is None:
        return "rejected"
    case = Case(ProgramSubject(program), exporter, opset)
    before, _ = verdict_of(worker, case)
    if before not in ("pass", "unspecified"):
        return before
    try:
        trial = try_plant(worker, str(number), case, "any", rng.getrandbits(63), PROGRAM_ATTEMPTS)
    except Died as death:
        return f"died while planting ({death.cause})"
    if trial is None:
        return "no plant counts"
    form = "pattern" if has_pattern else "single op" if len(program.calls) == 1 else "several ops"
    return replace(trial, tags=(exporter, form, *case.subject.dtypes[:1]))


def try_model(worker, job, seed):
    """The verdict on the model as it is, and a trial for each plant."""
    name, exporter, opset = job
    case, trials = Case(Script(str(MODELS[name])), exporter, opset), []
    before = Trial(name, case, *verdict_of(worker, case), plant="unplanted")
    for position, kind in enumerate(MODEL_PLANTS[exporter, opset]):
        try:
            trial = try_plant(worker, name, case, kind, f"{seed} {job} {position}", MODEL_ATTEMPTS)
        except ERRORS as error:
            trial = Trial(name, case, "error", before.detail or cause_of(error))
        # A model that cannot be measured must not improve the figure.
        trial = trial or Trial(name, case, "unmeasured", f"no {kind} plant counts")
        if before.verdict == trial.verdict == "bug":
            trial = replace(trial, verdict="unmeasured", detail="it is a bug without the plant too")
        trials.append(replace(trial, tags=(exporter,)))
    return before, trials


def in_order(pool, task, items):
    done = {item: future.result() for item, future in pool.map(task, items)}
    return [done[item] for item in items]


def measure_programs(pool, count, seed):
    """The first that count, by their numbers, so that the number of workers changes nothing."""
    trials, left_out = [], Counter()
    for start in itertools.count(0, min(ROUND, count)):
        for result in in_order(pool, partial(try_program, seed=seed), range(start, start + min(ROUND, count))):
            if isinstance(result, Trial):
                trials.append(result)
            else:
                left_out[result] += 1
            if len(trials) == count:
                print(f"Of {count + left_out.total()} draws, left out: {listed(left_out)}")
                return trials
        if not trials and left_out.total() >= ROUND:
            sys.exit(f"No program counts: {listed(left_out)}")
    return trials


def measure_models(pool, names, seed):
    jobs = [(name, *export) for export in reversed(MODEL_PLANTS) for name in names]  # the slow ones first
    results = in_order(pool, partial(try_model, seed=seed), jobs)
    unplanted = [before for before, _ in results]
    alarms = sum(one.verdict == "bug" for one in unplanted)
    verdicts = listed(Counter(one.verdict for one in unplanted))
    print(f"False alarms: {alarms} in {len(unplanted)} exports of {len(names)} unplanted models ({verdicts})")
    for one in unplanted:
        if one.verdict != "pass":
            print(f"  {one}")
    return sorted((trial for _, trials in results for trial in trials), key=lambda trial: trial.name)


def listed(counts):
    return ", ".join(f"{name} {count}" for name, count in counts.most_common()) or "none"


def report(title, trials, shows_all=False):
    missed = [trial for trial in trials if trial.verdict != "bug"]
    symptoms = Counter(trial.detail.partition(":")[0] for trial in trials if trial.verdict == "bug")
    tried, lost = (Counter(tag for one in some for tag in (one.kind, *one.tags) if tag) for some in (trials, missed))
    print(f"{title}: missed {len(missed)} of {len(trials)} plants ({len(missed) / len(trials):.1%})")
    print(f"  missed as: {listed(Counter(trial.verdict for trial in missed))}")
    print(f"  caught as: {listed(symptoms)}")
    print(f"  missed of each: {', '.join(f'{tag} {lost[tag]}/{count}' for tag, count in tried.most_common())}")
    for trial in trials if shows_all else missed:
        print(f"  {trial}")
    print(flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--programs", type=int, default=500, help="how many, each with a plant that counts")
    parser.add_argument("--no-models", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--only", metavar="N", help="one program by its number, or one model by its name")
    options = parser.parse_args()
    if options.only and not options.only.isdigit() and options.only not in MODELS:
        parser.error(f"--only takes a number or one of {', '.join(MODELS)}")
    if options.workers < 1 or options.programs < 0:
        parser.error("--workers must be at least 1, and --programs at least 0")
    # A timeout is a bug, so a busy machine must not cause one.
    with Pool(options.workers, WorkerSettings(seconds=120, plugins=(PLUGIN,), warm=((), ()))) as pool:
        if options.only in MODELS:
            report("Models", measure_models(pool, [options.only], options.seed), shows_all=True)
        elif options.only:
            result = pool.run(try_program, int(options.only), options.seed)
            if isinstance(result, Trial):
                print(render(result.case.program))
            print(result)
        else:
            if options.programs:
                report("Programs", measure_programs(pool, options.programs, options.seed))
            if not options.no_models:
                report("Models", measure_models(pool, list(MODELS), options.seed))


if __name__ == "__main__":
    main()
