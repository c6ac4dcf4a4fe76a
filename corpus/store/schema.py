"""The corpus format. A released migration is never edited: each change is a new one at the end."""

from sqlite_utils import Database, Migrations

APPLICATION_ID = 0x4F584655  # "OXFU", in the SQLite header
FORMAT = 5  # the number of migrations; kept as the file's user_version
TABLES = (
    *("environments", "campaigns", "findings", "specimens", "blobs", "aliases"),
    *("triggers", "hits", "replays", "tallies", "changes", "spares", "sweeps", "examples", "bisections"),
)

migrations = Migrations("corpus")


@migrations()
def first_format(db: Database) -> None:
    db.table("environments").create({"id": str, "versions": str}, pk="id")
    db.table("campaigns").create(
        {"id": str, "started": str, "seed": int, "options": str, "environment": str, "seconds": float, "cases": int},
        pk="id",
    )
    db.table("findings").create(
        {
            **dict.fromkeys(["id", "signature", "title", "pattern", "verdict", "symptom", "blame"], str),
            **dict.fromkeys(["exporter", "backend", "depth", "dtypes", "ops", "plugins", "status", "note", "url"], str),
            **dict.fromkeys(["found", "campaign", "environment", "extent"], str),
            "scheme": int,
            "opset": int,
            "nodes": int,
            "rate": float,
        },
        pk="id",
    )
    db.table("findings").create_index(["signature"])
    # Apart from the findings, so that listing never reads a model.
    db.table("specimens").create({"id": str, "specimen": str}, pk="id")
    db.table("blobs").create({"id": str, "data": bytes}, pk="id")
    db.table("aliases").create({"id": str, "finding": str}, pk="id")
    db.table("triggers").create({"finding": str, "trigger": str}, pk=("finding", "trigger"))
    db.table("hits").create(
        {"finding": str, "campaign": str, "opset": int, "dtype": str, "count": int},
        pk=("finding", "campaign", "opset", "dtype"),
    )
    db.table("replays").create(
        {"finding": str, "environment": str, "time": str, "result": str, "message": str},
        pk=("finding", "environment", "time"),
    )
    cell = {"environment": str, "exporter": str, "backends": str, "opset": int, "op": str, "dtype": str, "outcome": str}
    db.table("tallies").create({**cell, "count": int}, pk=tuple(cell))


@migrations()
def dated_changes(db: Database) -> None:
    columns = dict.fromkeys(["finding", "time", "field", "value"], str)
    db.table("changes").create(columns, pk=tuple(columns))


@migrations()
def spare_specimens(db: Database) -> None:
    columns = {"finding": str, "place": int, "specimen": str, "plugins": str, "environment": str}
    db.table("spares").create(columns, pk=("finding", "place"))
    db.table("findings").create_index(["scheme", "ops"])


@migrations()
def experience_of_the_search(db: Database) -> None:
    db.table("sweeps").create({"lane": str, "op": str, "environment": str, "counts": bytes}, pk=("lane", "op"))
    columns = {"lane": str, "digest": str, "environment": str, "places": str, "program": bytes}
    db.table("examples").create(columns, pk=("lane", "digest"))


@migrations()
def bisections(db: Database) -> None:
    columns = dict.fromkeys(["finding", "package", "last_good", "first_bad", "skipped", "time"], str)
    db.table("bisections").create(columns, pk=("finding", "package"))
