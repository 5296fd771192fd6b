"""The SQL that compares a PostgreSQL table with the rows of a copy, and carries changes over."""

from vault_engine.sql.names import in_quotes
from vault_engine.warehouse.copies import copy_columns
from vault_engine.warehouse.postgres.origins import Origins, older_than
from vault_engine.warehouse.table_design import Design

_SUMS = "count(*), coalesce(sum(size), 0), coalesce(sum(h1), 0), coalesce(sum(h2), 0)"
_CHANGE = ", ".join(
    f"coalesce(sum(side * {term}::numeric), 0)" for term in ("1", "size", "h1", "h2")
)
# With no statistics on the hashes, the planner may choose joins that take hours.
_JOINS = "SET LOCAL enable_mergejoin = {0}; SET LOCAL enable_nestloop = {0};"


def values_of(design: Design) -> list[str]:
    """A table's stored columns as a copy holds them.

    A type of the user's is kept as text, or else the copy would keep it from being dropped.
    """
    return [f"t.{in_quotes(c.name)}{'::text' if c.as_text else ''}" for c in design.stored]


def sums_sql(values: list[str], source: str) -> str:
    return f"SELECT {_SUMS} FROM ({_hashed(values, source, 1)}) AS hashed"


def change_sql(table: str, design: Design, known: Origins, copy_rows: str) -> str:
    """What the table's sums have gained over those of the copy's last step."""
    sides = _both_hashed(design, _newer_rows(table, known), copy_rows)
    return f"""{_JOINS.format("off")} SELECT {_CHANGE} FROM ({sides}) AS hashed"""


def advancing_sql(
    table: str,
    design: Design,
    known: Origins,
    copy_rows: str,
    copy: str,
    step: int,
    most_written: int,
) -> str:
    """Makes the table's rows a new step of the copy.

    Rows that are as they were, but lie elsewhere, get their new origin, unless more than
    `most_written` rows were written since the last step: a table that is rewritten every night
    would have its copy rewritten too. Gives whether they did, the rows added, and the change in
    the sums.
    """
    return f"""{_JOINS.format("off")} {_moved(design, _newer_rows(table, known), copy_rows)},
        gone AS (UPDATE {copy} AS t SET went = {step} WHERE {_among_moved(-1)}),
        added AS (
            INSERT INTO {copy} SELECT {step}, NULL, t.ctid, {", ".join(values_of(design))}
            FROM {table} AS t WHERE {_among_moved(1)}
        ), verdict AS MATERIALIZED (
            SELECT count(*) <= {most_written} AS notes FROM hashed
            WHERE side = 1 AND NOT {older_than(known.seen, "stamp")}
        ), stayed AS MATERIALIZED (
            SELECT side, place, origin, h1, h2,
                row_number() OVER (PARTITION BY side, h1, h2 ORDER BY origin) AS nth
            FROM hashed AS h WHERE (SELECT notes FROM verdict) AND NOT EXISTS (
                SELECT FROM moved AS m WHERE (m.side, m.part, m.place) = (h.side, h.part, h.place)
            )
        ), elsewhere AS MATERIALIZED (
            SELECT copied.place, live.origin FROM stayed AS copied JOIN stayed AS live
            USING (h1, h2, nth) WHERE copied.side = -1 AND live.side = 1
            AND copied.origin <> live.origin
        ), noted AS (
            UPDATE {copy} AS t SET origin = e.origin FROM elsewhere AS e
            WHERE t.ctid = e.place AND t.ctid = ANY (ARRAY(SELECT place FROM elsewhere))
        )
        SELECT (SELECT notes::integer FROM verdict), (SELECT count(*) FROM moved WHERE side = 1),
            {_CHANGE} FROM hashed"""


def inserting_sql(table: str, design: Design, rows: str) -> str:
    """`rows` is a copy with a WHERE clause."""
    pairs = zip(design.stored, copy_columns(design), strict=True)
    values = ", ".join(f"{name}::{c.type}" if c.as_text else name for c, name in pairs)
    return (
        f"INSERT INTO {table} ({design.listed}) OVERRIDING SYSTEM VALUE SELECT {values} FROM {rows}"
    )


def matching_sql(table: str, design: Design, copy: str, rows: str) -> str:
    """Makes the table hold `rows`, touching only those that differ."""
    # Counting the deleted rows first frees their keys for the insert.
    missing = f"{copy} AS t WHERE (SELECT count(*) FROM gone) >= 0 AND {_among_moved(-1)}"
    return f"""{_JOINS.format("off")} {_moved(design, f"{table} AS t", rows)},
        gone AS (DELETE FROM {table} AS t WHERE {_among_moved(1)} RETURNING 1)
        {inserting_sql(table, design, missing)}; {_JOINS.format("DEFAULT")}"""


def _newer_rows(table: str, known: Origins) -> str:
    return f"{table} AS t WHERE NOT {older_than(known.noted)}"


def _hashed(values: list[str], source: str, side: int) -> str:
    """Two 64-bit hashes of each row's binary form, which no setting or collation alters."""
    return f"""SELECT {side} AS side, part, place, origin, stamp, octet_length(bytes[1]) AS size,
            hash_array_extended(bytes, 1) AS h1, hash_array_extended(bytes, 2) AS h2
        FROM (
            SELECT tableoid AS part, ctid AS place, {"ctid" if side == 1 else "origin"} AS origin,
                xmin AS stamp, ARRAY[record_send(ROW({", ".join(values)}))] AS bytes
            FROM {source} OFFSET 0
        ) AS encoded"""


def _both_hashed(design: Design, table_rows: str, copy_rows: str) -> str:
    ours, copied = values_of(design), copy_columns(design)
    return f"{_hashed(ours, table_rows, 1)} UNION ALL {_hashed(copied, copy_rows, -1)}"


def _moved(design: Design, table_rows: str, copy_rows: str) -> str:
    """A WITH clause whose `moved` has the rows that only the table (side 1) or the copy has."""
    return f"""WITH hashed AS MATERIALIZED ({_both_hashed(design, table_rows, copy_rows)}),
        surplus AS MATERIALIZED (
            SELECT h1, h2, sum(side) AS n FROM hashed GROUP BY h1, h2 HAVING sum(side) <> 0
        ), moved AS MATERIALIZED (
            SELECT side, part, place FROM (
                SELECT side, part, place, n, row_number() OVER (PARTITION BY h1, h2) AS nth
                FROM hashed JOIN surplus USING (h1, h2) WHERE side * n > 0
            ) AS numbered WHERE nth <= abs(n)
        )"""


def _among_moved(side: int) -> str:
    """The first test lets the server fetch the rows directly; the second tells partitions apart."""
    moved = f"FROM moved WHERE side = {side}"
    return (
        f"t.ctid = ANY (ARRAY(SELECT place {moved})) "
        f"AND (t.tableoid, t.ctid) IN (SELECT part, place {moved})"
    )
