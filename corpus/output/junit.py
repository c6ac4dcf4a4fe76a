"""Results as JUnit XML, for CI systems."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

from corpus.paths import without_paths

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


@dataclass(frozen=True)
class Entry:
    group: str
    name: str
    outcome: Literal["failure", "error", "skipped"] | None = None
    message: str = ""


def junit(suite: str, entries: Sequence[Entry]) -> bytes:
    counts = {
        key: str(sum(entry.outcome == key.rstrip("s") for entry in entries))
        for key in ("failures", "errors", "skipped")
    }
    root = ElementTree.Element("testsuites")
    parent = ElementTree.SubElement(root, "testsuite", counts, name=suite, tests=str(len(entries)))
    for entry in entries:
        case = ElementTree.SubElement(parent, "testcase", classname=_text(entry.group), name=_text(entry.name))
        if entry.outcome:
            message = _text(entry.message)
            ElementTree.SubElement(
                case, entry.outcome, message=message
            ).text = message  # CI systems show one or the other
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))


def _text(text: str) -> str:
    return _NOT_XML.sub(lambda match: ascii(match[0])[1:-1], without_paths(text))
