"""Tells users' scripts of one file name apart, while they are edited and their folders move."""

import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import TypeVar

K = TypeVar("K")


@dataclass(frozen=True)
class ScriptFile:
    path: str
    digest: str = ""  # of its content when it was checked; format 1 kept none

    @classmethod
    def at(cls, path: str) -> "ScriptFile":
        try:
            with open(path, "rb") as file:
                return cls(os.path.normpath(path), hashlib.file_digest(file, "sha256").hexdigest())
        except OSError:
            return cls(path)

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
        is_same_file = self.path == other.path or (are_both_here and os.path.samefile(self.path, other.path))
        is_same_text = bool(self.digest) and self.digest == other.digest
        has_moved = not are_both_here and (shared > 1 or not self.digest or not other.digest)
        return (is_same_file, is_same_text, shared) if is_same_file or is_same_text or has_moved else ()
