"""Reads the libraries' error messages."""

import re
import sys
import traceback
from collections.abc import Collection
from pathlib import Path

_REFUSAL = re.compile(
    r"un-?supported|not[ _](yet |currently |fully )?(supported|implemented)|(does|do|did) ?(not|n't) (\w+ )?support"
    r"|only (\w+ )?supports?|supports? only|only supported|no support for|not support\b|please use opset"
    r"|no onnx function found|no decompositions registered|cannot be exported|unable to export|no adapter"
    r"|expected node type .onnx::constant|because it is not constant|conflicts between user-specified ranges"
    r"|expected \S+ to be an? (initializer|constant)"
    r"|\bonly\b[^.]* (is|are) (currently )?supported|only works (on|with|for)"
    r"|complex\w+ is an unexpected tensor scalar type|unknown number type: complex",
    re.IGNORECASE,
)
# For where the exception itself is not at hand, but only its text.
_PYTHONS_WORDS = re.compile(
    r"unsupported operand type|not supported between instances|object does(n't| not) support|unsupported format "
)
_OWN_BUG = re.compile(r"internal[ _]assert|please (report|file) (a|this) bug|to report this bug|\bbug:", re.IGNORECASE)
_SYMBOLIC_SIZES = re.compile(
    r"\bsym(int|float|bool)|symbolic (size|shape|int|stride)|concrete (int|size|shape)|dynamic[ _](shape|size|dim)"
    r"|constraints? violat|\bspecializ|\bguards?\b|value ranges?\b"
    r"|\b[su]\d+\b",  # the symbols by which torch names them
    re.IGNORECASE,
)
_DTYPE = r"\b(torch\.|tensor\()?(u?int(8|16|32|64)|b?float(16|32|64)?|double|half|bool|long|short|char|byte|int)\b\)?"
_VARIABLE_PARTS = [
    (r"\x1b\[[0-9;]*m", ""),
    (r"\[Caused by.*|\(occurred when.*|While executing.*|Please (feel|open|report).*", ""),
    (r"\S*/\S+\.(cc|cpp|h|py)\"?:\d+,?", ""),
    (r"(node |op )?name: ?('[^']*'|[^\s,)]*)", ""),
    (r"(?<!\w)'[^']*'|\"[^\"]*\"", "_"),
    (r"[%/][\w./:]+", "_"),
    (_DTYPE, "T"),
    (r"(?<=[a-z_])[123]d\b", ""),  # `pad1d` and `pad2d` are one op
    (r"\b\w*\d[\w.]*|-?\binf\b|\bnan\b", "N"),
    (r"-N", "N"),
    (r"[\[{(][N, ]*[\]})]", "[]"),
    (r"\s+", " "),
]


def is_refusal(message: str) -> bool:
    """Whether a message says, in so many words, that something is not supported."""
    return bool(_REFUSAL.search(message)) and not _PYTHONS_WORDS.search(message)


def names_a_requirement(message: str) -> bool:
    """Whether it tells the caller what a feature needs, as in "attention requires equal heads"."""
    return bool(re.search(r"\w\)? requires \w", first_line(message)))


def admits_a_bug(message: str) -> bool:
    """Only the first line counts: the advice that follows a refusal often ends with where to report bugs."""
    return bool(_OWN_BUG.search(first_line(message, 2000)))


def is_about_symbolic_sizes(message: str) -> bool:
    """Whether torch.export says that a program does not hold at every size, or that it cannot follow a size."""
    return bool(_SYMBOLIC_SIZES.search(first_line(message, 2000)))


def advises_an_opset_for_dynamic_sizes(warning: str) -> bool:
    return bool(re.search(r"(dynamic|unknown) (input.* )?shape.*\b(use|using) opset", warning, re.IGNORECASE))


def first_line(message: str, limit: int = 400) -> str:
    line = next((line.strip() for line in message.splitlines() if line.strip()), "")
    return line if len(line) <= limit else line[: limit - 1] + "…"


def headline(message: str, limit: int = 400) -> str:
    """The first line, and past a colon at its end, what that announces."""
    lines = [line.strip() for line in message.splitlines() if re.search(r"\w", line)]
    count = next((count for count, line in enumerate(lines, 1) if not line.endswith(":")), len(lines))
    return first_line(" ".join(lines[:count]).removesuffix(":") or message, limit)


def normalize(message: str) -> str:
    """The wording of a message without its names, numbers, dtypes and paths."""
    text = first_line(message, 1000)
    for pattern, replacement in _VARIABLE_PARTS:
        text = re.sub(pattern, replacement, text, flags=re.IGNORECASE)
    return text.strip()[:160]


def leading_node(message: str, node_types: Collection[str]) -> str:
    """The type of the node that a runtime's error starts with."""
    found = re.match(r"(\w+): |Node \(.*?\) Op \((\w+)\)", message)
    name = found[1] or found[2] if found else ""
    return name if name in node_types else ""


def root_cause(error: BaseException) -> BaseException:
    while error.__cause__ is not None:
        error = error.__cause__
    return error


def summarize(error: BaseException) -> str:
    return f"{type(error).__name__}: {headline(str(error))}".removesuffix(": ")


def opening_words(error: BaseException) -> str:
    """Less than `summarize` gives: what follows a colon varies between the occurrences of one error."""
    return f"{type(error).__name__}: {first_line(str(error))}".removesuffix(": ")


def short_path(path: str) -> str:
    """Relative to the folder that it was imported from, so that nothing of this machine shows."""
    file = Path(path)
    roots = [root for root in sys.path if root and file.is_relative_to(root)]
    # Some packages put a folder of their own on the path.
    root = max(roots, key=lambda one: (not Path(one, "__init__.py").exists(), len(one)), default=file.parent)
    return file.relative_to(root).as_posix()


def format_traceback(error: BaseException) -> str:
    text = "".join(traceback.format_exception(error, chain=False))
    return re.sub(r'File "([^"]+)"', lambda match: f'File "{short_path(match[1])}"', text)[-6000:]
