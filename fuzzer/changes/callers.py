"""The definitions that use a changed one, directly or through others. It goes by names, so it may find too many."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from fuzzer.changes.definitions import MODULE, Definition, definitions_in

_DEPTH = 3
_MOST_CALLERS = 200
_MOST_FILES = 12  # that use one name, which is then too common to tell anything
_TESTS = re.compile(r"(^|/)(tests?|testing)/|(^|/)test_|_test\.py$")


class Located(NamedTuple):
    file: str
    definition: Definition


class PackageSource:
    def __init__(self, module: str, folder: Path) -> None:
        self._module, self._folder = module, folder
        self._parsed: dict[str, dict[str, Definition]] = {}

    def neighbours(self, changed: Iterable[Located]) -> list[Located]:
        """Their callers, and the functions that are known to run with any of them. The nearest come first."""
        found = {(one.file, one.definition.name): one for one in changed}
        own, level = len(found), list(found.values())
        for _ in range(_DEPTH):
            names = dict.fromkeys((one.file, one.definition.outer_name) for one in level)
            level = [user for file, name in names if name != MODULE for user in self._users_of(file, name)]
            level = [one for one in level if found.setdefault((one.file, one.definition.name), one) is one]
            if len(found) - own > _MOST_CALLERS:
                break
        for one in list(found.values())[: own + _MOST_CALLERS]:
            for partner in self._partners_of(one):
                found.setdefault((partner.file, partner.definition.name), partner)
        return list(found.values())[own:]

    def _users_of(self, file: str, name: str) -> Iterator[Located]:
        path = PurePosixPath(file)
        module = path.parent.name if path.stem == "__init__" else path.stem
        others = [other for other, text in self._texts.items() if other != file and name in text and module in text]
        for user in [file, *(others if len(others) <= _MOST_FILES else ())]:
            definitions = self._definitions(user)
            if user != file and name in definitions:  # it has one of its own
                continue
            for definition in definitions.values():
                if name in definition.names_used() and not _is_a_list_of_others(definition):
                    yield Located(user, definition)

    def _partners_of(self, one: Located) -> Iterator[Located]:
        """A class's other methods and inherited ones, or the functions that an assignment puts together as a rule."""
        definitions, definition = self._definitions(one.file), one.definition
        whole = definitions.get(definition.outer_name, definition)
        if not whole.is_a_function and whole.name != MODULE:
            names = {whole.name, *whole.names_used()}
            yield from (Located(one.file, other) for other in definitions.values() if other.outer_name in names)

    def _definitions(self, file: str) -> dict[str, Definition]:
        if file not in self._parsed:
            try:
                self._parsed[file] = definitions_in(self._texts.get(file, ""))
            except SyntaxError:  # packages ship templates, and code for newer Pythons
                self._parsed[file] = {}
        return self._parsed[file]

    @cached_property
    def _texts(self) -> dict[str, str]:
        files = {
            f"{self._module}/{file.relative_to(self._folder).as_posix()}": file for file in self._folder.rglob("*.py")
        }
        return {
            path: files[path].read_text("utf-8-sig", errors="replace")
            for path in sorted(files)
            if not _TESTS.search(path)
        }


def _is_a_list_of_others(definition: Definition) -> bool:
    """Such as that of all rules, through which everything would be near everything."""
    return not definition.is_a_function and len(definition.names_used()) > _MOST_FILES
