"""Names as words, so that `aten_log_sigmoid`, `LogSigmoid` and `logsigmoid` can be seen to be one thing."""

import re

_WORD = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+(?:\d+[a-z]?)?")
_LONGEST_PHRASE = 4


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def phrases_in(name: str) -> set[str]:
    """Each run of its words, and those without a number of axes such as `2d`."""
    words = [word.lower() for word in _WORD.findall(name)]
    runs = {
        "".join(words[start:end])
        for start in range(len(words))
        for end in range(start + 1, start + _LONGEST_PHRASE + 1)
    }
    return runs | {re.sub(r"\dd$", "", run) for run in runs}
