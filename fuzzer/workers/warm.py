"""Importing this turns a process into a quiet, warm parent of workers. Never import it in the main process."""

import gc
import os
import signal
import warnings

from fuzzer.workers import system


def _keep_quiet() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the main process's business
    # The libraries write to the descriptors themselves, whatever their log level.
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
    warnings.simplefilter("ignore")
    system.forbid_core_dumps()


def _load_libraries() -> None:
    # Workers already fill the cores, and thread pools do not survive a fork.
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    gc.disable()
    import oracles.experiments  # noqa: F401
    from oracles import survey

    for exporter in survey.inventory().exporters:
        if exporter.name in os.environ.get(system.WARM_EXPORTERS, "").split():
            survey.prove_exporter(exporter)
    gc.freeze()  # or every collection walks, and so copies, the libraries' objects
    gc.enable()


_keep_quiet()
load_error: Exception | None = None
try:
    _load_libraries()
except Exception as error:  # each worker reports it; raised here, it would only end the parent without a word
    load_error = error
