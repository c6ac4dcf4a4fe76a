"""Opens a corpus file, and turns SQLite's errors into ones that name the cause."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlite_utils import Database

from corpus.store.schema import APPLICATION_ID, FORMAT, migrations
from oracles.cases import BadInput

_LOCK_SECONDS = 60.0
# The file or its disk is at fault. Any other error of SQLite's is a mistake of ours.
_OUTSIDE_CAUSES = ("BUSY", "CANTOPEN", "CORRUPT", "FULL", "IOERR", "LOCKED", "NOTADB", "PERM", "READONLY")


def open_database(path: Path, create: bool) -> Database:
    """A file that is not a corpus, or is from a newer format, is refused and left as it is."""
    if path.is_dir():
        raise BadInput(f"{path} is a folder, not a corpus")
    if not path.exists() and not create:
        raise BadInput(f"there is no corpus at {path}: start one with `fuzz run`, or name one with --corpus")
    if not path.parent.is_dir():
        raise BadInput(f"cannot create the corpus {path}: there is no folder {path.parent}")
    with explaining(path):
        # SQLite's default journal keeps a corpus one file, which is whole when copied and works on shared disks.
        db = Database(sqlite3.connect(path.absolute(), timeout=_LOCK_SECONDS), execute_plugins=False)
        try:
            if _format_of(db, path) < FORMAT:
                _migrate(db, path)
        except BaseException:
            db.close()
            raise
    return db


@contextmanager
def writing(db: Database, path: Path) -> Iterator[None]:
    """One transaction. It takes the write lock first, so that two campaigns queue and never deadlock."""
    if db.conn.in_transaction:
        yield
        return
    with explaining(path):
        db.execute("BEGIN IMMEDIATE")
        try:
            yield
            db.commit()
        except BaseException:
            db.rollback()
            raise


@contextmanager
def explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_").partition("_")[0]
        if code not in _OUTSIDE_CAUSES:
            raise
        raise BadInput(f"{path} is not a corpus" if code == "NOTADB" else f"corpus {path}: {error}") from error


def _format_of(db: Database, path: Path) -> int:
    owner, version, tables = db.execute(
        "select *, (select count(*) from sqlite_master) from pragma_application_id, pragma_user_version"
    ).fetchone()
    # SQLite takes a file of one byte for an empty database.
    if (owner != APPLICATION_ID and (owner or version or tables)) or path.stat().st_size == 1:
        raise BadInput(f"{path} is not a corpus")
    if version > FORMAT:
        raise BadInput(f"{path} has corpus format {version}, and this version reads up to {FORMAT}: upgrade the fuzzer")
    return int(version)


def _migrate(db: Database, path: Path) -> None:
    with writing(db, path):
        migrations.apply(db)
        db.execute(f"pragma application_id = {APPLICATION_ID}")
        db.execute(f"pragma user_version = {FORMAT}")
