"""A Python file as its definitions, each a list of statements. Comments, docstrings and layout are gone by then."""

import ast
import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher

_BLOCKS = ("body", "handlers", "orelse", "finalbody", "cases")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
MODULE = "<module>"


@dataclass
class Definition:
    """A function with all that is inside it, a method, the rest of a class, or an assignment at the top level."""

    name: str  # as `Class.method`
    is_a_function: bool
    nodes: list[ast.AST] = field(default_factory=list)  # several, if the name is defined more than once

    @property
    def outer_name(self) -> str:
        """By which other code reaches it."""
        return self.name.partition(".")[0]

    @property
    def entries(self) -> list[int]:
        """The lines of its `def`."""
        return [node.lineno for node in self.nodes if isinstance(node, _FUNCTIONS)]

    def parts(self) -> Iterator[ast.AST]:
        return (part for node in self.nodes for part in ast.walk(node))

    def names_used(self) -> set[str]:
        names = {part.id for part in self.parts() if isinstance(part, ast.Name)}
        return names | {part.attr for part in self.parts() if isinstance(part, ast.Attribute)}

    def statements(self) -> list[tuple[int, str]]:
        """Each with its line. One that holds others stands for its own head only."""
        return [statement for node in self.nodes for statement in _flattened(node, "")]


def definitions_in(source: bytes | str) -> dict[str, Definition]:
    """Raises `SyntaxError`."""
    found: dict[str, Definition] = {}
    for name, node in _named(ast.parse(source).body, ""):
        found.setdefault(name, Definition(name, isinstance(node, _FUNCTIONS))).nodes.append(node)
    return found


def changed_lines(old: Definition | None, new: Definition) -> list[int]:
    """Where statements have only gone, the one that has taken their place."""
    statements = new.statements()
    before = [text for _, text in old.statements()] if old else []
    matcher = SequenceMatcher(None, before, [text for _, text in statements], autojunk=False)
    changed: set[int] = set()
    for operation, _, _, start, end in matcher.get_opcodes():
        if operation != "equal":
            changed.update(line for line, _ in statements[start : max(end, start + 1)] or statements[-1:])
    return sorted(changed)


def _named(body: list[ast.stmt], owner: str) -> Iterator[tuple[str, ast.AST]]:
    prefix = f"{owner}." if owner else ""
    for node in body:
        if isinstance(node, _FUNCTIONS):
            yield prefix + node.name, node
        elif isinstance(node, ast.ClassDef):
            yield prefix + node.name, _head(node)
            yield from _named(node.body, prefix + node.name)
        elif not _is_idle(node):
            yield owner or _name_bound_by(node), node


def _name_bound_by(node: ast.stmt) -> str:
    targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", None)]
    return targets[0].id if isinstance(targets[0], ast.Name) else MODULE


def _flattened(node: ast.AST, place: str) -> Iterator[tuple[int, str]]:
    if isinstance(node, ast.stmt):
        yield node.lineno, place + ast.dump(_head(node))
    for block in _BLOCKS:
        for inner in getattr(node, block, ()):
            # An `except` or a `case` is no statement, so its head counts for those inside it.
            clause = "" if isinstance(inner, ast.stmt) else ast.dump(_head(inner))
            if not _is_idle(inner):
                yield from _flattened(inner, f"{place}{block}{clause} ")


def _head(node: ast.AST) -> ast.AST:
    head = copy.copy(node)
    for block in _BLOCKS:
        if hasattr(head, block):
            setattr(head, block, [])
    return head


def _is_idle(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
