"""Checks a model that lives in this process, as a test's does, and so cannot go to a worker."""

import logging
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from torch.utils import _pytree as pytree

from fuzzer.models import words
from fuzzer.models.checked import Checked
from fuzzer.models.rows import Row, rows_of
from fuzzer.workers.toolchain import Toolchain, named, of_those_that_work
from oracles.cache import forget_all
from oracles.cases import BadInput, Script
from oracles.pipeline import probing
from oracles.pipeline.client import WorkerClient
from oracles.remote import Runner, resolved
from oracles.results.failures import Verdict
from oracles.subjects import user_model

_one_at_a_time = threading.RLock()


class BugFound(AssertionError):
    """`rows` are those that the command prints with `--json`."""

    def __init__(self, message: str, rows: Sequence[Row] = ()) -> None:
        super().__init__(message)
        self.rows = list(rows)


class _ThisProcess:
    """A `Runner` that survives no crash."""

    def run(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return resolved(function)(*args, **kwargs)

    def retire(self) -> None:
        forget_all()

    def spare(self) -> AbstractContextManager[Runner]:
        return nullcontext(self)

    def hurried(self) -> AbstractContextManager[None]:
        return nullcontext()


@contextmanager
def as_a_worker() -> Iterator[WorkerClient]:
    """The caller's random state stays as it is, and its warning filters do not turn a warning into a bug."""
    with _one_at_a_time, torch.random.fork_rng(devices=()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        quiet_below = logging.root.manager.disable
        logging.disable(logging.WARNING)  # of the many exports that the caller has not asked for
        try:
            yield WorkerClient(_ThisProcess())
        except BadInput as error:
            raise ValueError(str(error)) from error.__cause__
        finally:
            logging.disable(quiet_below)
            forget_all()


@cache
def toolchain_here(backends: Sequence[str] = ("onnxruntime",)) -> Toolchain:
    inventory = probing.inventory()
    proved = [probing.prove_backend(backend) for backend in named(inventory.backends, backends, "backend")]
    return of_those_that_work(inventory, proved, are_named=True)


@contextmanager
def as_a_script(names: Mapping[str, Any], evaluating: bool = True) -> Iterator[Script]:
    """`names` are what a script would define. The model's buffers and modes are put back afterwards."""
    model = names["model"]
    modules = list(model.modules()) if isinstance(model, torch.nn.Module) else []
    buffers = [buffer for module in modules for buffer in module.buffers(recurse=False)]
    weights = [weight for module in modules for weight in module.parameters(recurse=False)]
    for tensor in filter(torch.is_tensor, [*weights, *buffers, *pytree.tree_leaves(names["inputs"])]):
        if tensor.device.type != "cpu":
            raise BadInput(f"the model and its inputs must be on the CPU, and one tensor is on {tensor.device}")
    modes, saved = [module.training for module in modules], [buffer.clone() for buffer in buffers]
    name = getattr(model, "__name__", type(model).__name__)
    user_model.live_models[name] = names
    try:
        for module in modules if evaluating else ():
            module.training = False
        yield Script(name)
    finally:
        del user_model.live_models[name]
        for module, mode in zip(modules, modes, strict=True):
            module.training = mode
        for buffer, before in zip(buffers, saved, strict=True):
            if not torch.equal(buffer, before):
                buffer.detach().copy_(before)


def raise_on_a_bug(checked: Checked) -> None:
    """What was not compared is a warning."""
    __tracebackhide__ = True
    lines = []
    for problem in (one for one in checked.problems if one.verdict == Verdict.BUG):
        lines += [f"{checked.file}: bug {words.heading(problem)}"]
        lines += [f"    {line}" for line in words.details(checked, problem)]
    if lines:
        lines += [f"    {line}" for line in (*words.output_errors(checked), *words.coverage(checked))]
        raise BugFound("\n".join(lines), rows_of(checked))
    for reason in checked.unchecked:
        warnings.warn(f"{checked.file}: not all was compared: {reason}", stacklevel=3)
