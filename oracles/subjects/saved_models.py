"""Reads a `.pt2` or TorchScript file as the names that a script would define."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from oracles.cases import BadInput, Script
from oracles.exporters.base import Inputs
from oracles.subjects import model_driver
from oracles.subjects.source_lines import users_code


def read_saved_model(script: Script) -> tuple[dict[str, Any], Inputs]:
    """Those names, and the example if it comes from a file of its own."""
    path = Path(script.script)
    names = _read_archive(script.script, path.suffix.lower())
    if script.inputs:
        example = _read_example(Path(script.inputs), _parameters(names["model"]))
        return names | {"inputs": example, "export_kwargs": names["export_kwargs"] | {"kwargs": {}}}, example
    if names["inputs"] is None:
        raise BadInput(f"the file holds no example inputs: save some as {path.stem}.npz, or give --inputs")
    return names, ()


def _read_archive(path: str, suffix: str) -> dict[str, Any]:
    is_program = suffix == ".pt2"
    saver = "torch.export.save" if is_program else "torch.jit.save"
    if not zipfile.is_zipfile(path):
        raise BadInput(f"this is not a file from {saver}, or a truncated one, or a Git LFS pointer")
    with zipfile.ZipFile(path) as archive:
        parts = {Path(name).name for name in archive.namelist()}
    if "data.pkl" in parts and "constants.pkl" not in parts:
        raise BadInput("this holds weights from torch.save: write a script that builds the model and loads them")
    with users_code(path, f"loading it as a file from {saver}"):
        return model_driver.names_of_program(path) if is_program else model_driver.names_of_torchscript(path)


def _parameters(model: Any) -> list[str]:
    if isinstance(model, torch.export.ExportedProgram):
        return list(map(str, model.graph_signature.user_inputs))
    return [argument.name for argument in model.forward.schema.arguments[1:]]


def _read_example(path: Path, parameters: list[str]) -> Inputs:
    """By name if those are the model's, or else by position."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            wanted = parameters[: len(archive.files)]
            order = wanted if set(wanted) == set(archive.files) else archive.files
            return tuple(torch.from_numpy(archive[name]) for name in order)
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise BadInput(f"{path.name} is not an .npz file of numbers: {error}") from error
