"""Tells users' scripts of one file name apart, while they are edited and their folders move."""

import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import TypeVar

from corpus.paths import ELSEWHERE

K = TypeVar("K")


@dataclass(frozen=True)
class ScriptFile:
    path: str
    # Format 1 kept neither of these.
    digest: str = ""  # of its content when it was checked
    path_digest: str = ""  # of its whole path then, which a corpus does not keep

    @classmethod
    def at(cls, path: str) -> "ScriptFile":
        path_digest = hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:16]
        try:
            with open(path, "rb") as file:
                return cls(os.path.abspath(path), hashlib.file_digest(file, "sha256").hexdigest(), path_digest)
        except OSError:
            return cls(os.path.abspath(path), "", path_digest)

    @property
    def parts(self) -> list[str]:
        """From the file's name outwards. The path may be another system's."""
        return re.split(r"[/\\]", self.path)[::-1]

    def which_of(self, others: Mapping[K, "ScriptFile"]) -> K | None:
        """The one that is this script. None if there is none, or if two are as likely."""
        likeness = {key: self._likeness(other) for key, other in others.items()}
        best = max(likeness.values(), default=())
        likeliest = [key for key in others if likeness[key] == best]
        return likeliest[0] if best and len(likeliest) == 1 else None

    def _likeness(self, other: "ScriptFile") -> tuple[int, ...]:
        """Nothing for another script."""
        shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(self.parts, other.parts, strict=False))))
        if not shared:
            return ()
        are_both_here = os.path.exists(self.path) and os.path.exists(other.path)
        is_same_file = bool(self.path_digest) and self.path_digest == other.path_digest
        is_same_file |= are_both_here and os.path.samefile(self.path, other.path)
        is_same_text = bool(self.digest) and self.digest == other.digest
        # Two files that are both here are two scripts, whatever their text: they may import different neighbours.
        is_in_a_like_folder = shared > 1 and self.parts[1] != ELSEWHERE
        has_moved = not are_both_here and (is_same_text or is_in_a_like_folder or not self.digest or not other.digest)
        return (is_same_file, is_same_text, shared) if is_same_file or has_moved else ()
