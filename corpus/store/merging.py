"""Joins one corpus into another. Doing it again changes nothing."""

from sqlite_utils import Database

from corpus.findings import Status

SOURCE = "source"  # the name under which the other corpus is attached

_WHOLE_ROWS = ("environments", "campaigns", "findings", "specimens", "blobs", "aliases", "triggers", "replays")
_COUNTS = ("hits", "tallies")
_DECIDED = f"('{Status.FILED}', '{Status.IGNORED}', '{Status.DUPLICATE}')"


def merge_attached(db: Database) -> None:
    for table in _WHOLE_ROWS:
        db.execute(f"insert or ignore into main.{table} select * from {SOURCE}.{table}")
    # Hits are kept by campaign, so the same row on both sides is the same count. Tallies only steer the search.
    for table in _COUNTS:
        db.execute(
            f"insert into main.{table} select * from {SOURCE}.{table} where true"
            " on conflict do update set count = max(count, excluded.count)"
        )
    # What a person decided on either side holds.
    db.execute(
        f"update main.findings as ours set status = theirs.status, note = theirs.note, url = theirs.url"
        f" from {SOURCE}.findings as theirs"
        f" where ours.id = theirs.id and theirs.status in {_DECIDED} and ours.status not in {_DECIDED}"
    )
    for table in ("findings", "specimens"):  # pending on one side, and triaged on the other
        db.execute(f"delete from main.{table} where id in (select id from main.aliases)")
