"""`fuzz triage`: what a person decides about a finding."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from corpus.findings import Status
from fuzzer.cli import flags, terminal
from fuzzer.cli.terminal import Exit, show
from oracles.cases import BadInput

if TYPE_CHECKING:
    from corpus.store.corpus import Corpus


class Decision(StrEnum):
    IGNORED = "ignored"
    FILED = "filed"
    DUPLICATE = "duplicate"
    OPEN = "open"


def triage(
    finding_id: flags.FindingId,
    status: Annotated[Decision | None, typer.Argument(help="Left out, only the note or the URL changes.")] = None,
    of: Annotated[str | None, typer.Option(metavar="ID", help="The finding that this one duplicates.")] = None,
    note: Annotated[str | None, typer.Option(help="Why.")] = None,
    url: Annotated[str | None, typer.Option(help="Where it is filed.")] = None,
    corpus_path: flags.CorpusPath = flags.DEFAULT_CORPUS,
) -> Exit:
    """Mark a finding, or each of a cause, as ignored, filed or a duplicate, or open it again.

    Campaigns and replays respect that.

    Example: fuzz triage 3fa2 ignored --note "we never export int8"
    """
    from corpus.store.corpus import Corpus

    if of and status not in (None, Decision.DUPLICATE):
        raise BadInput("--of goes with the status duplicate")
    with Corpus(corpus_path) as corpus:
        if status == Decision.IGNORED and (useless := _holds_no_status(corpus, finding_id)):
            corpus.remove(useless)
            show(f"{useless} is removed. A campaign may find it again.")
            return Exit.DONE
        findings = [corpus.confirmed_bug(one.id) for one in corpus.named(finding_id)]
        if of:
            original = corpus.finding(of)
            if original in findings:
                raise BadInput("a finding cannot be a duplicate of itself")
            status, note = Decision.DUPLICATE, f"Duplicate of {original.id}. {note or ''}".strip()
        changes = {
            key: value for key, value in {"status": status, "note": note, "url": url}.items() if value is not None
        }
        if not changes:
            raise BadInput(f"give a status ({', '.join(Decision)}), --note or --url")
        with corpus.writing():
            for finding in findings:
                corpus.update(finding.id, **changes)
        for finding in findings:
            show(*terminal.finding_line(corpus.finding(finding.id)))
    return Exit.DONE


def _holds_no_status(corpus: "Corpus", prefix: str) -> str | None:
    """The id of a pending failure, or of a row that is too damaged to hold a status."""
    from corpus.store.rows import Damaged

    try:
        finding = corpus.finding(prefix)
    except Damaged:
        return corpus.id_for(prefix)
    return finding.id if finding.status == Status.PENDING else None
