"""`fuzz merge`."""

from pathlib import Path
from typing import Annotated

import typer

from fuzzer.cli import flags, terminal
from fuzzer.cli.terminal import Exit


def merge(
    sources: Annotated[list[Path], typer.Argument(metavar="CORPUS...", help="The corpora to take from.")],
    corpus_path: flags.CorpusPath = flags.DEFAULT_CORPUS,
) -> Exit:
    """Join corpora, such as those of CI shards, into the one that --corpus names.

    Example: fuzz merge shard1.db shard2.db --corpus all.db
    """
    from corpus.store.corpus import Corpus

    for source in sources:  # all are looked at before anything is written
        Corpus(source).close()
    with Corpus(corpus_path, create=True) as corpus:
        for source in sources:
            before = {finding.id for finding in corpus.findings()}
            corpus.merge(source)
            added = sum(finding.id not in before for finding in corpus.findings())
            terminal.show(f"{source}: {terminal.count(added, 'finding')} added to {corpus_path}")
    return Exit.DONE
