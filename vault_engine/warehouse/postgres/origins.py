"""Tells which rows of a table cannot have changed since its last checkpoint, without hashing them.

PostgreSQL never changes a row where it lies: an update writes a new one, stamped with its
transaction. So a copy notes where each of its rows lay, its `origin`. If the row that lies there
now is older than that note, it is the same row. All others are compared by their values.
"""

import json
from typing import NamedTuple

from vault_engine.warehouse.base import Session
from vault_engine.warehouse.table_design import Design

_XIDS = 2**32
_FURTHEST = 1_000_000_000
"""Transactions' numbers wrap around, and can be compared only over a shorter way than 2**31."""
_MOST_MATCHED_HERE = 20_000_000
"""Rows. Matching takes about 80 bytes for each in this process."""

# Rows move when the table gets another file. A restored dump has other stamps throughout, which
# the stamp of the control schema shows.
_NOW = """SELECT txid_snapshot_xmin(txid_current_snapshot()),
    concat_ws(' ', c.oid, pg_relation_filenode(c.oid), c.reltablespace, n.xmin)
    FROM pg_class AS c, pg_namespace AS n WHERE c.oid = {table}::regclass AND relkind = 'r'
    AND n.oid = (SELECT relnamespace FROM pg_class WHERE oid = {listing}::regclass)"""


class Origins(NamedTuple):
    """What is known of the origins in a copy, as of one step."""

    storage: str
    """Names the table's file and columns. Origins mean nothing in another."""
    noted: int
    """Rows that are older than this transaction have their origin in the copy. 0 for none."""
    seen: int
    """Rows that are older than this one were there when the step was taken."""

    @classmethod
    def from_json(cls, text: str) -> "Origins | None":
        return cls(*json.loads(text)) if text else None


def origins_now(session: Session, table: str, design: Design) -> Origins | None:
    """Holds for a copy that is brought wholly up to date after this. None for partitions' parents.

    `table` is quoted, and locked against changes to its columns.
    """
    names = {"table": table, "listing": session.control_table("checkpoints")}
    query = _NOW.format_map({key: session.literal(name) for key, name in names.items()})
    for oldest, storage in session.query(query):
        numbers = [column.number for column in design.stored]
        # An enum's label or a table's name may change under a row that stays where it is.
        if not any(column.as_text for column in design.stored):
            return Origins(f"{storage} {numbers}", oldest, oldest)
    return None


def carried_over(last: Origins, now: Origins) -> Origins:
    """`last`, less what no longer holds."""
    noted = last.noted if last.storage == now.storage else 0
    noted, seen = (xid if 0 <= now.seen - xid < _FURTHEST else 0 for xid in (noted, last.seen))
    return Origins(now.storage, noted, seen)


def copy_rows_in_question(session: Session, table: str, copy: str, noted: int, rows: int) -> str:
    """What follows FROM to give the rows of a copy's last step that may have left the table.

    The server's join takes twice as long as matching the places here. It is kept for when another
    transaction has meanwhile removed one of the older rows, which can only become fewer.
    """
    older = f"{table} AS t WHERE {older_than(noted)}"
    last_step = f"{copy} AS c WHERE went IS NULL"
    by_join = f"{last_step} AND NOT EXISTS (SELECT FROM {older} AND t.ctid = c.origin)"
    if not noted or rows > _MOST_MATCHED_HERE:
        return by_join
    [(there, origins, places)] = session.query(
        f"SELECT (SELECT {_packed('t.ctid')} FROM {older}), {_packed('origin')}, {_packed('ctid')} "
        f"FROM {last_step}"
    )
    listed = _unmatched(there or b"", origins or b"", places or b"")
    holds = f"(SELECT count(*) FROM {older}) = {len(there or b'') // 6}"
    return f"""(
        WITH matching AS MATERIALIZED (SELECT {holds} AS holds)
        SELECT tableoid, ctid, xmin, * FROM {copy}
            WHERE (SELECT holds FROM matching) AND ctid = ANY ('{{{listed}}}'::tid[])
        UNION ALL SELECT tableoid, ctid, xmin, * FROM {by_join} AND NOT (SELECT holds FROM matching)
    ) AS c"""


def _packed(place: str) -> str:
    return f"string_agg(tidsend({place}), '')"


def _unmatched(there: bytes, origins: bytes, places: bytes) -> str:
    """Lists the `places` whose origin is not `there`."""
    import numpy

    place = numpy.dtype([("block", ">u4"), ("line", ">u2")])
    found, wanted = (numpy.frombuffer(each, place) for each in (there, origins))
    width = int(max(each["line"].max(initial=0) for each in (found, wanted))) + 1
    keys = [each["block"].astype("int64") * width + each["line"] for each in (wanted, found)]
    unmatched = numpy.frombuffer(places, place)[~numpy.isin(keys[0], keys[1])]
    return ",".join(f'"({block},{line})"' for block, line in unmatched.tolist())


def older_than(xid: int, stamp: str = "t.xmin") -> str:
    """The condition that a row was committed before that transaction began."""
    return f"age({stamp}) > (SELECT age('{xid % _XIDS}'::xid))" if xid else "false"
