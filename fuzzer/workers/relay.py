"""What a `ForeignWorker` starts in the other Python: it judges the cases that it reads, in a worker of its own."""

import os
import pickle
import sys

from fuzzer.workers.process import WorkerProcess
from fuzzer.workers.system import end_descendants
from generators.program.program import InvalidProgram
from oracles.cases import BadInput
from oracles.pipeline.client import WorkerClient
from oracles.remote import InternalError


def main() -> None:
    """Each answer is a judgement, or the text of an error."""
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [sys.path[0], os.getenv("PYTHONPATH")]))
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    try:
        with WorkerProcess(pickle.load(sys.stdin.buffer)) as process:
            while True:
                case, backends, traced = pickle.load(sys.stdin.buffer)
                worker = WorkerClient(process)
                try:
                    answer = worker.screen(case, backends) if traced else worker.judge(case, backends, quick=True)
                    pickle.dump(answer, answers)
                except (BadInput, InternalError, InvalidProgram) as error:
                    pickle.dump(str(error), answers)
                answers.flush()
    finally:
        end_descendants()
