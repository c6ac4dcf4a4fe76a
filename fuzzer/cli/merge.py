"""`fuzz merge`."""

from contextlib import ExitStack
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
    from corpus.store import merging
    from corpus.store.corpus import Corpus

    with ExitStack() as stack:
        # All are looked at before anything is written.
        copies = [stack.enter_context(Corpus(source, as_copy=True)) for source in sources]
        corpus = stack.enter_context(Corpus(corpus_path, create=True))
        for copy in copies:
            added = 0 if copy.path.samefile(corpus_path) else merging.merge(corpus, copy)
            terminal.show(f"{copy.path}: {terminal.count(added, 'finding')} added to {corpus_path}")
    return Exit.DONE
