"""Runs a user's script as `python script.py` would: with its own arguments, and with the modules beside it first."""

import importlib.machinery
import importlib.util
import multiprocessing
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

MODULE_NAME = "checked_model"  # keeps the script's own `__main__` block out


class ScriptFolder:
    """Its modules may share names with ours, such as `corpus`. So they are in `sys.modules` only while it is active."""

    def __init__(self, script: str) -> None:
        self._script, self._folder = script, str(Path(script).resolve().parent)
        self._names: set[str] = set()  # the top-level names that mean something else to the script
        self._modules: dict[str, ModuleType] = {}
        self._is_active = False
        for name in {path.stem for path in Path(self._folder).iterdir()} & sys.modules.keys():
            if spec := self._rival_of(sys.modules[name]):
                self._names.add(name)
                if not spec.has_location:  # a folder without __init__.py, which would lose to any installed package
                    self._modules[name] = importlib.util.module_from_spec(spec)

    def run(self) -> dict[str, Any]:
        """The script's top-level names."""
        # A worker is a daemon with a start method of its own, and a DataLoader could start nothing from it.
        multiprocessing.current_process().daemon = False
        multiprocessing.set_start_method(None, force=True)
        module = sys.modules[MODULE_NAME] = ModuleType(MODULE_NAME)
        module.__file__ = self._script
        with self.active():
            exec(compile(Path(self._script).read_bytes(), self._script, "exec", dont_inherit=True), vars(module))
        return vars(module)

    @contextmanager
    def active(self) -> Iterator[None]:
        if self._is_active:
            yield
            return
        argv, others = sys.argv, self._swap(self._modules)
        sys.argv, self._is_active = [self._script], True
        sys.path.insert(0, self._folder)
        try:
            yield
        finally:
            sys.path.remove(self._folder)
            sys.argv, self._is_active = argv, False
            self._modules = self._swap(others)

    def _swap(self, modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
        if not self._names:
            return {}
        taken = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in self._names}
        sys.modules.update(modules)
        return taken

    def _rival_of(self, loaded: ModuleType) -> importlib.machinery.ModuleSpec | None:
        """What the folder has under the name of a loaded module. torch is under test, and must stay the one loaded."""
        name = loaded.__name__
        if name in sys.stdlib_module_names or name in ("torch", "onnx", "onnxruntime", "onnxscript", "numpy"):
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, [self._folder])
        if spec is None or spec.origin == getattr(loaded, "__file__", None):
            return None
        return spec if spec.has_location or any(Path(self._folder, name).glob("*.py")) else None
