"""A corpus's SQLite file: opening it, waiting for its lock, and errors that name their cause."""

import logging
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from sqlite_utils import Database

from corpus.store.schema import APPLICATION_ID, FORMAT, TABLES, migrations
from oracles.cases import BadInput

T = TypeVar("T")
Row = dict[str, Any]

_LOCK_SECONDS = 60.0
_ANNOUNCE_SECONDS = 1.0
_SLICE_SECONDS = 0.1  # SQLite's own wait is deaf to signals
_LFS_POINTER = b"version https://git-lfs"

log = logging.getLogger(__name__)


class CorpusError(BadInput):
    """The file or its disk is at fault."""


class ReadOnly(CorpusError):
    pass


class Corrupt(CorpusError):
    pass


# Any other error of SQLite's is a mistake of ours.
_OUTSIDE_CAUSES: dict[str, tuple[type[CorpusError], str]] = {
    "BUSY": (CorpusError, "another program holds its lock"),
    "LOCKED": (CorpusError, "another program holds its lock"),
    "FULL": (CorpusError, "its disk is full"),
    "IOERR": (CorpusError, "its disk is full or failing, or the file has reached a limit on its size"),
    "CANTOPEN": (ReadOnly, "it or its folder cannot be opened for writing"),
    "PERM": (ReadOnly, "it is read-only"),
    "READONLY": (ReadOnly, "it or its folder is read-only"),
    "CORRUPT": (Corrupt, "the file is damaged"),
}


class CorpusFile:
    def __init__(self, path: Path, create: bool = False, as_copy: bool = False) -> None:
        """A file that is not a corpus, or is from a newer format, is refused and left as it is.

        `as_copy` reads a snapshot, and leaves the file in the format that it has.
        """
        self.path = path
        self.lock_seconds = _LOCK_SECONDS
        _require_a_file(path, create)
        # SQLite's default journal keeps a corpus one file, which is whole when copied and works on shared disks.
        self._connection = self._patiently(lambda: _connect(path.absolute()))
        try:
            self._bring_up_to_date(as_copy)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._connection.close()

    def query(self, sql: str, *parameters: Any) -> list[Row]:
        def fetch() -> list[Row]:
            cursor = self._connection.execute(sql, _storable(parameters))
            names = [column[0] for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor]

        return self._patiently(fetch)

    def execute(self, sql: str, *parameters: Any) -> int:
        """Returns how many rows it changed."""
        return self._patiently(lambda: self._connection.execute(sql, _storable(parameters)).rowcount)

    def insert(self, table: str, row: Mapping[str, Any], on_conflict: str = "ignore") -> bool:
        # `Table.insert` reads the schema anew for each row, which would be most of a campaign's time in the corpus.
        sql = f"insert or {on_conflict} into {table} ({', '.join(row)}) values ({', '.join('?' * len(row))})"
        return bool(self.execute(sql, *row.values()))

    def update(self, table: str, key: str, columns: Mapping[str, Any]) -> None:
        assignments = ", ".join(f"{name} = ?" for name in columns)
        self.execute(f"update {table} set {assignments} where id = ?", *columns.values(), key)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """One transaction. It takes the write lock first, so that two campaigns queue and never deadlock."""
        if self._connection.in_transaction:
            yield
            return
        try:
            self.execute("begin immediate")
            yield
            self.execute("commit")
        except BaseException:
            self._connection.rollback()
            raise

    def _bring_up_to_date(self, as_copy: bool) -> None:
        is_old = self._format() < FORMAT
        if is_old and not as_copy:
            try:
                self._migrate()
            except ReadOnly:
                as_copy = True
        if as_copy:
            self._take_a_copy()
            self._migrate()
            self.execute("pragma query_only = true")
        present = {row["name"] for row in self.query("select name from sqlite_master")}
        if missing := [table for table in TABLES if table not in present]:
            raise Corrupt(f"corpus {self.path}: the file is damaged: it has no table {missing[0]}")

    def _format(self) -> int:
        (header,) = self.query(
            "select *, (select count(*) from sqlite_master) from pragma_application_id, pragma_user_version"
        )
        owner, version, tables = header.values()
        # SQLite takes a file of one byte for an empty database.
        if (owner != APPLICATION_ID and (owner or version or tables)) or self.path.stat().st_size == 1:
            raise BadInput(f"{self.path} is not a corpus")
        if version > FORMAT:
            raise BadInput(
                f"{self.path} has corpus format {version}, and this version reads up to {FORMAT}: upgrade the fuzzer"
            )
        return int(version)

    def _migrate(self) -> None:
        with self.writing():
            self._patiently(lambda: migrations.apply(Database(self._connection, execute_plugins=False)))
            self.execute(f"pragma application_id = {APPLICATION_ID}")
            self.execute(f"pragma user_version = {FORMAT}")

    def _take_a_copy(self) -> None:
        copy = _connect("")  # a temporary file
        self.execute("begin")
        self.query("select count(*) from sqlite_master")  # takes the read lock, for which a backup would wait for ever
        self._patiently(lambda: self._connection.backup(copy))
        self._connection.close()
        self._connection = copy

    def _patiently(self, action: Callable[[], T]) -> T:
        started, is_announced = time.monotonic(), False
        while True:
            try:
                return action()
            except sqlite3.DatabaseError as error:
                code = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_").partition("_")[0]
                waited = time.monotonic() - started
                if code == "NOTADB":
                    raise BadInput(f"{self.path} is not a corpus{_what_else(self.path)}") from error
                if code not in _OUTSIDE_CAUSES:
                    raise
                if code != "BUSY" or waited > self.lock_seconds:
                    kind, cause = _OUTSIDE_CAUSES[code]
                    raise kind(f"corpus {self.path}: {cause} ({error})") from error
                if waited > _ANNOUNCE_SECONDS and not is_announced:
                    is_announced = True
                    log.warning(f"another program has locked {self.path}: waiting up to {self.lock_seconds:g} s")


def _require_a_file(path: Path, create: bool) -> None:
    try:
        if path.is_dir():
            raise BadInput(f"{path} is a folder, not a corpus")
        if not path.exists() and not create:
            raise BadInput(f"there is no corpus at {path}: start one with `fuzz run`, or name one with --corpus")
        if not path.parent.is_dir():
            raise BadInput(f"cannot create the corpus {path}: there is no folder {path.parent}")
    except OSError as error:
        raise BadInput(f"cannot open the corpus {path}: {error.strerror}") from error


def _what_else(path: Path) -> str:
    with path.open("rb") as file:
        is_a_pointer = file.read(len(_LFS_POINTER)) == _LFS_POINTER
    return " but a Git LFS pointer: fetch the file with `git lfs pull`" if is_a_pointer else ""


def _connect(path: Path | str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=_SLICE_SECONDS, isolation_level=None)
    connection.text_factory = lambda data: data.decode(errors="replace")  # or one bad byte would fail a whole query
    return connection


def _storable(parameters: Sequence[Any]) -> list[Any]:
    """A file's name or a note may hold bytes that are not UTF-8."""
    return [
        one.encode(errors="backslashreplace").decode() if isinstance(one, str) and not one.isascii() else one
        for one in parameters
    ]
