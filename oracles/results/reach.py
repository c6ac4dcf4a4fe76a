"""What a case can reach inside the libraries. Each is a short text, which corpora store."""

BRANCH, RULE, PASS, REMOVAL = "branch", "rule", "pass", "removal"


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


def is_an_optimization(place: str) -> bool:
    return not place.startswith(BRANCH)
