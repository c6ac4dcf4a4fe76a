"""The file that `--known` names: findings that never fail a command."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from fuzzer.cli.settings import read_text
from oracles.cases import BadInput

if TYPE_CHECKING:
    from corpus.store.corpus import Corpus

_ID_OR_PREFIX = re.compile("[0-9a-f]{4,10}")  # a shorter one would excuse new bugs by chance


@dataclass(frozen=True)
class KnownIds:
    """`id in known` tells whether a line of the file stands for that finding."""

    prefixes: tuple[str, ...] = ()

    def __contains__(self, finding: str) -> bool:
        return finding.startswith(self.prefixes)

    def resolved_in(self, corpus: "Corpus") -> "KnownIds":
        """With today's id for each finding that the corpus has. A prefix of two of them is refused."""
        return replace(self, prefixes=tuple(corpus.id_for(prefix) or prefix for prefix in self.prefixes))


def known_ids(path: Path | None) -> KnownIds:
    """The first word of each line. `fuzz list --expand` writes such a file, and `#` starts a comment."""
    return KnownIds(tuple(_first_words(path)) if path else ())


def _first_words(path: Path) -> Iterable[str]:
    for number, line in enumerate(read_text(path).splitlines(), 1):
        for word in line.partition("#")[0].lower().split()[:1]:
            if not _ID_OR_PREFIX.fullmatch(word):
                raise BadInput(
                    f"{path}:{number}: {word[:40]!r} is not a finding's id, or its first 4 or more characters;"
                    " write the file with `fuzz list --expand`"
                )
            yield word
