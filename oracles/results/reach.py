"""What a case can reach inside the libraries. Each is a short text, which corpora store."""

BRANCH, RULE, PASS, REMOVAL, LINE = "branch", "rule", "pass", "removal", "line"

Watch = tuple[tuple[str, frozenset[int]], ...]  # files, from the folder that their package lies in, and their lines


def branch(file: str, function: str, start: int, end: int) -> str:
    """A step of a translating function from one line to another."""
    return f"{BRANCH} {file} {function} {start} {end}"


def rule(name: str) -> str:
    """A rewrite rule of an exporter's optimizer has changed the model."""
    return f"{RULE} {name}"


def backend_pass(backend: str, name: str) -> str:
    return f"{PASS} {backend} {name}"


def removal(transform: str, node: str) -> str:
    """A transform has left fewer nodes of this type. Few tools tell which of their passes have fired."""
    return f"{REMOVAL} {transform} {node}"


def line(file: str, number: int) -> str:
    """A watched statement has run. That of a `def` stands for a call. These are never stored."""
    return f"{LINE} {file} {number}"


def name_in(place: str) -> str:
    """Of its function, rule or pass."""
    kind, *parts = place.split(" ")
    position = {BRANCH: 1, RULE: 0, PASS: 1}.get(kind)
    return "" if position is None else "".join(parts[position : position + 1]).partition(".")[0]


def is_an_optimization(place: str) -> bool:
    return not place.startswith(BRANCH)
