"""A change, as a campaign needs it: the lines to watch, the words that hint at ops, and the parts that run it."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fuzzer.changes.callers import Located, PackageSource
from fuzzer.changes.definitions import Definition, changed_lines, definitions_in
from fuzzer.changes.files import ChangedFile
from generators.program.words import phrases_in, plain
from oracles.results import reach
from oracles.results.reach import Watch

# Of one package. Beyond either it is another version, and all of it is aimed at.
_MOST_FILES, _MOST_DEFINITIONS = 60, 150
_WEIGHT_OF_A_MENTION = 0.3  # of an ONNX op in its body, beside 1 for its name


@dataclass(frozen=True)
class ChangedCode:
    file: str
    name: str
    lines: tuple[int, ...]  # none if it has been removed
    is_watched: bool  # or else it runs on import, before any case

    @property
    def places(self) -> list[str]:
        return [reach.line(self.file, line) for line in self.lines] if self.is_watched else []


@dataclass
class Change:
    code: list[ChangedCode] = field(default_factory=list)
    wholes: list[str] = field(default_factory=list)  # compiled files, and packages of which too much differs
    near: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))  # by file: `def` lines, also callers'
    names: set[str] = field(default_factory=set)  # of all those functions, rules and passes, as `plain` has them
    hints: dict[str, float] = field(default_factory=dict)  # words that may be ops' names, each from 0 to 1
    left_out: Sequence[str] = ()  # files of a patch that are no installed code

    def __bool__(self) -> bool:
        return bool(self.code or self.wholes)

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys([*(one.file for one in self.code), *self.wholes]))

    @property
    def watch(self) -> Watch:
        lines = defaultdict(set, {file: set(some) for file, some in self.near.items()})
        for one in self.code:
            if one.is_watched:
                lines[one.file].update(one.lines)
        return tuple((file, frozenset(some)) for file, some in sorted(lines.items()) if some)

    def is_named_in(self, place: str) -> bool:
        return plain(reach.name_in(place)) in self.names


@dataclass(frozen=True)
class _Edited:
    code: ChangedCode
    definition: Definition  # as it was, if it has been removed


def change_of(files: Iterable[ChangedFile], folders: Mapping[str, str]) -> Change:
    """`folders` are those of the installed packages, by module."""
    change = Change()
    by_module: dict[str, list[ChangedFile]] = defaultdict(list)
    for file in files:
        by_module[file.module].append(file)
    for module, some in by_module.items():
        changed = [one for file in some[: _MOST_FILES + 1] for one in _changes_in(file)]
        if len(some) > _MOST_FILES or len(changed) > _MOST_DEFINITIONS:
            change.wholes.append(f"{module}/")
            continue
        for one in changed:
            _take_in(one, change)
        definitions = [Located(one.code.file, one.definition) for one in changed if isinstance(one, _Edited)]
        neighbours = PackageSource(module, Path(folders[module])).neighbours(definitions)
        for path, definition in neighbours:
            change.near[path].update(definition.entries)
        _note_the_names(change, [one.definition for one in (*definitions, *neighbours)])
    return change


def _changes_in(file: ChangedFile) -> Iterator[_Edited | ChangedFile]:
    """The file itself, if it has no lines to watch."""
    if file.old is None or file.new is None:
        yield file
        return
    try:
        old, new = definitions_in(file.old), definitions_in(file.new)
    except SyntaxError:  # a template, or code for a newer Python
        yield file
        return
    for name, definition in (old | new).items():
        lines = changed_lines(old.get(name), definition) if name in new else []
        if lines or name not in new:
            is_watched = definition.is_a_function and not _is_a_rules_pattern(definition, new.values())
            yield _Edited(ChangedCode(file.path, name, tuple(lines), is_watched), definition)


def _is_a_rules_pattern(function: Definition, others: Iterable[Definition]) -> bool:
    """onnxscript calls it once, to build the graph that the rule looks for."""
    parts = (part for other in others if not other.is_a_function for part in other.parts())
    rules = (part for part in parts if isinstance(part, ast.Call) and ast.unparse(part.func).endswith("RewriteRule"))
    return function.name.endswith(".pattern") or any(
        ast.unparse(first) == function.name for rule in rules for first in rule.args[:1]
    )


def _take_in(changed: _Edited | ChangedFile, change: Change) -> None:
    if isinstance(changed, _Edited):
        change.code.append(changed.code)
        change.near[changed.code.file].update(changed.definition.entries if changed.code.lines else ())
        return
    change.wholes.append(changed.path)
    change.names.update(map(plain, changed.names))
    change.hints.update((phrase, 1.0) for name in changed.names for phrase in phrases_in(name))


def _note_the_names(change: Change, definitions: Sequence[Definition]) -> None:
    mentions: set[str] = set()
    for definition in definitions:
        change.names.add(plain(definition.outer_name))
        for text in (definition.outer_name, *_registered_names(definition)):
            change.hints.update(dict.fromkeys(phrases_in(text), 1.0))
        mentions.update(plain(name) for name in definition.names_used() if name[:1].isupper())
    for word in mentions:
        change.hints.setdefault(word, _WEIGHT_OF_A_MENTION)


def _registered_names(definition: Definition) -> Iterator[str]:
    """Its decorators name the ops that it is for, as `"aten::add.Tensor"` or as `aten.add`."""
    decorators = (one for node in definition.nodes for one in getattr(node, "decorator_list", ()))
    for part in (part for decorator in decorators for part in ast.walk(decorator)):
        if isinstance(part, ast.Constant) and isinstance(part.value, str):
            yield part.value
        elif isinstance(part, ast.Attribute):
            yield part.attr
