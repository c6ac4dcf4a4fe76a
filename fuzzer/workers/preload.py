"""Importing this turns a process into a quiet, warm parent of workers. Never import it in the main process."""

import contextlib
import gc
import importlib
import json
import os
import signal
import warnings

from fuzzer.workers import system
from fuzzer.workers.toolchain import named, opsets_by_exporter
from oracles.cases import BadInput, Step


def _keep_quiet() -> None:
    for number in system.TERMINAL_SIGNALS:  # they are the main process's business
        signal.signal(number, signal.SIG_IGN)
    # The libraries write to the descriptors themselves, whatever their log level.
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
    warnings.simplefilter("ignore")
    system.forbid_core_dumps()


def _hide_the_gpu_from_torch() -> None:
    """A dynamo export starts CUDA wherever torch sees a GPU, even for a model on the CPU.

    CUDA that was started before a fork is unusable after it, and each worker would hold memory on the GPU for nothing.
    """
    import torch

    def is_available() -> bool:
        return False

    torch.cuda.is_available = is_available


def _load_libraries() -> None:
    gc.disable()
    _hide_the_gpu_from_torch()
    for module in ("fuzzer.search.drawing", "fuzzer.triage.in_eager", "oracles.blame.experiments"):
        importlib.import_module(module)
    if wanted := json.loads(os.environ.get(system.WARM, "null")):
        _warm_up(system.Warm(*wanted))
    gc.freeze()  # or every collection walks, and so copies, the libraries' objects
    gc.enable()


def _warm_up(wanted: system.Warm) -> None:
    """A first export imports most of what an exporter needs."""
    from oracles.pipeline import probing

    inventory = probing.inventory()
    with contextlib.suppress(BadInput):  # the main process reports it
        opsets = opsets_by_exporter(inventory, wanted.exporters, wanted.opsets)
        for exporter in named(inventory.exporters, opsets if wanted.exports else (), "exporter"):
            probing.prove_exporter(exporter)
        probing.load_transforms([Step.parse(name).transform for name in wanted.transforms])


_keep_quiet()
load_error: Exception | None = None
try:
    _load_libraries()
except Exception as error:  # each worker reports it; raised here, it would only end the parent without a word
    load_error = error
