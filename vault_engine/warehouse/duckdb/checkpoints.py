"""Keeps checkpoints on DuckDB, finding the rows that went and came by their hashes."""

import json
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING

from vault_engine.sql.dialects.duckdb import DUCKDB
from vault_engine.sql.names import in_quotes, name_parts
from vault_engine.warehouse.base import WarehouseError
from vault_engine.warehouse.checkpoints import (
    NO_TABLE,
    Kept,
    OutOfReach,
    Restore,
    digest_of,
    replacing_view,
)
from vault_engine.warehouse.copies import Copied, CopyStore, copy_columns, sums_after
from vault_engine.warehouse.duckdb.design import TableAddress, read_design
from vault_engine.warehouse.duckdb.restoring import (
    Refill,
    add_key,
    free_parents,
    has_parent_among,
    put_back,
    run_afterwards,
)
from vault_engine.warehouse.table_design import Design

if TYPE_CHECKING:
    from vault_engine.warehouse.duckdb.adapter import DuckDBSession

SMALL_BYTES = 500_000
"""A table up to this size is copied whole, which is quicker than looking for its changes."""
_STEPS_WEIGHED = 100
"""The size shrinks as the copies add up, since each context of a date takes one."""

_PLAIN_TYPE = re.compile(r"\w*INT\w*|DECIMAL\([\d,]+\)|VARCHAR|DATE|TIMESTAMP[\w ]*|DOUBLE|BOOLEAN")
_SHIFTS = (0, 3, 6)


class DuckDBCheckpoints(CopyStore):
    """`turns` has a lock for each table, and is shared by the sessions on one file."""

    session: "DuckDBSession"

    def __init__(
        self, session: "DuckDBSession", database: str, turns: dict[str, threading.Lock]
    ) -> None:
        super().__init__(session)
        self._database = DUCKDB.fold(database)
        self._turns = turns

    @contextmanager
    def _turn(self, tables: Iterable[str]) -> Iterator[list[str]]:
        with ExitStack() as stack:
            for table in sorted(set(tables)):
                stack.enter_context(self._turns.setdefault(table, threading.Lock()))
            yield stack.enter_context(self._transaction())

    def _address(self, table: str) -> TableAddress:
        return TableAddress(*(self._database, *name_parts(table))[-3:])

    def _quoted(self, table: str) -> str:
        return str(self._address(table))

    def _design(self, table: str, *, whole: bool = True) -> Design | None:
        # A transaction cannot write both an attached database and the control schema.
        if (address := self._address(table)).database != self._database:
            raise OutOfReach
        return read_design(self.session, address, whole=whole)

    def _digest(self, table: str) -> str:
        design = self._design(table, whole=False)
        return digest_of(design, self._sums(table, design)) if design else NO_TABLE

    def _is_table(self, table: str) -> bool:
        return self._design(table, whole=False) is not None

    def _view_sql(self, name: str) -> str:
        address = self._address(name)
        query = f"SELECT sql, view_name FROM duckdb_views() WHERE {address.matching('view_name')}"
        for sql, spelling in self.session.query(query):
            return replacing_view(sql, str(address._replace(table=spelling)))
        return ""

    def _mend_key(self, table: str, key: str) -> bool:
        with self.session.alone(), self._transaction():
            return add_key(self.session, self._address(table), key)

    def _start_copy(self, table: str, design: Design, copy: str) -> Copied:
        rows = self._renamed(table, design)
        self.session.query(
            f"CREATE TABLE {copy} AS SELECT 1 AS came, NULL::INTEGER AS went, * FROM {rows}"
        )
        sums = self._sums(table, design)
        return Copied(sums, sums[0])

    def _advance(self, table: str, design: Design, last: Kept, only_added_to: bool) -> Copied:
        sums, before = self._sums(table, design), json.loads(last.sums)
        if sums == before:
            return Copied(sums, 0)
        copy, step = self.session.control_table(last.copy_name), last.step + 1
        rows = self._renamed(table, design)
        if sums[1] * min(step, _STEPS_WEIGHED) <= SMALL_BYTES:
            self.session.query(
                f"UPDATE {copy} SET went = {step} WHERE went IS NULL; "
                f"INSERT INTO {copy} SELECT {step}, NULL, * FROM {rows}"
            )
            return Copied(sums, sums[0])
        moved = f"(FROM {copy} WHERE came = {step} OR went = {step})"
        change = _sums_sql(moved, design, f"if(came = {step}, 1, 0) - if(went = {step}, 1, 0)")
        added = 0
        if only_added_to:
            newest = f"SELECT {step}, NULL, * FROM {rows} OFFSET {before[0]}"
            [(added,)] = self.session.query(f"INSERT INTO {copy} {newest}")
            if sums_after(last, self.session.query(change)[0]) == sums:
                return Copied(sums, added)
        if all(column.name.lower() != "rowid" for column in design.columns):
            placed = self._renamed(table, design, "t.rowid AS place, ")
            added += self._guess(placed, design, copy, step, most=2 * (sums[0] + before[0]))
            if sums_after(last, self.session.query(change)[0]) == sums:
                return Copied(sums, added)
        return Copied(sums, added + self._settle(rows, design, copy, step))

    def _guess(self, rows: str, design: Design, copy: str, step: int, most: int) -> int:
        """Moves the rows whose quick hash is on one side only. Returns the number added.

        It misses rows that hash alike, and duplicates, so the sums must prove the result.
        `most` keeps duplicates from multiplying in the join.
        """
        quick = _quick_hash(design)
        self.session.query(
            f"""CREATE OR REPLACE TEMP TABLE qvault_moved AS FROM (
                SELECT new, old FROM (SELECT place AS new, {quick} AS h FROM {rows})
                FULL JOIN (SELECT rowid AS old, {quick} AS h FROM {copy} WHERE went IS NULL)
                USING (h) LIMIT {most}
            ) WHERE new IS NULL OR old IS NULL;
            UPDATE {copy} SET went = {step} WHERE rowid IN (SELECT old FROM qvault_moved)"""
        )
        [(added,)] = self.session.query(
            f"INSERT INTO {copy} SELECT {step}, NULL, * EXCLUDE (place) FROM {rows} "
            "WHERE place IN (SELECT new FROM qvault_moved)"
        )
        self.session.query("DROP TABLE temp.qvault_moved")
        return int(added)

    def _settle(self, rows: str, design: Design, copy: str, step: int) -> int:
        """Makes the last step equal `rows` by counting each distinct row. Returns those added."""
        key = _row_bytes(design)
        self.session.query(
            f"""CREATE OR REPLACE TEMP TABLE qvault_surplus AS
                SELECT k, sum(side) AS n FROM (
                    SELECT {key} AS k, 1 AS side FROM {rows}
                    UNION ALL SELECT {key}, -1 FROM {copy} WHERE went IS NULL
                ) GROUP BY k HAVING n <> 0;
            UPDATE {copy} SET went = {step} WHERE rowid IN (
                SELECT old.rowid FROM {copy} AS old JOIN qvault_surplus ON {key} = k
                WHERE went IS NULL AND n < 0 QUALIFY row_number() OVER (PARTITION BY k) <= -n
            )"""
        )
        [(added,)] = self.session.query(
            f"INSERT INTO {copy} SELECT {step}, NULL, {', '.join(copy_columns(design))} "
            f"FROM {rows} JOIN qvault_surplus ON {key} = k "
            "WHERE n > 0 QUALIFY row_number() OVER (PARTITION BY k) <= n"
        )
        self.session.query("DROP TABLE temp.qvault_surplus")
        return int(added)

    def _restore(self, places: Sequence[Restore]) -> None:
        tables = [place.table for place in places]
        # A parent's children are created again with it, which would lose a job's writes to them.
        alone = has_parent_among(self.session, map(self._address, tables))
        with self.session.alone() if alone else nullcontext(), self._turn(tables):
            refills = {self._address(p.table): r for p in places if (r := self._refill(p))}
            suspended = put_back(self.session, refills)
            if alone:
                losing = [self._address(place.table) for place in places if place.then]
                suspended += free_parents(self.session, losing, [*map(self._address, tables)])
            for child, key in suspended:
                name = f"{in_quotes(child.schema)}.{in_quotes(child.table)}"
                self.session.query(self._suspension_sql(name, key))
            for sql in (sql for place in places for sql in self._receipts_sql(place)):
                self.session.query(sql)
            gone = {address for address, refill in refills.items() if refill.wanted is None}
            work = [(self._address(place.table), place.then) for place in places]
            run_afterwards(self.session, [pair for pair in work if pair[0] not in gone])

    def _refill(self, place: Restore) -> Refill | None:
        kept = self._wanted(place)
        try:
            now = self._design(place.table)
        except OutOfReach:
            cause = "It is in an attached database, which only its own job has open"
            raise WarehouseError(cause) from None
        if kept is None:
            return Refill(now, now, None, place.then) if now and place.empty else None
        if not kept.design:
            return Refill(now, None, None) if now else None
        then = Design.from_json(kept.design)
        wanted = then.restored_over(now)
        if place.empty:
            return Refill(now, wanted, None, place.then)
        rows = f"SELECT {', '.join(copy_columns(then))} FROM {self._rows_of(kept)}"
        same = now is not None and digest_of(now, self._sums(place.table, now)) == kept.digest
        return Refill(now, wanted, rows, place.then, has_them=same)

    def _renamed(self, table: str, design: Design, first: str = "") -> str:
        """The table as a subquery with a copy's column names, which can clash with nothing."""
        pairs = zip(design.stored, copy_columns(design), strict=True)
        columns = ", ".join(f"t.{in_quotes(column.name)} AS {name}" for column, name in pairs)
        return f"(SELECT {first}{columns} FROM {self._quoted(table)} AS t)"

    def _sums(self, table: str, design: Design) -> list[int]:
        found = self.session.query(_sums_sql(self._renamed(table, design), design))[0]
        return [value or 0 for value in found]


def _row_bytes(design: Design) -> str:
    """A row as bytes that differ whenever its values do, whatever the settings and collations."""
    # Without the string, a key that fits into eight bytes would be a number.
    return _sort_key([*copy_columns(design), "''"])


def _sort_key(columns: list[str]) -> str:
    listed = ", ".join(f"{column}, 'ASC NULLS LAST'" for column in columns)
    return f"create_sort_key({listed})"


def _quick_hash(design: Design) -> str:
    pairs = zip(design.stored, copy_columns(design), strict=True)
    values = (name if _PLAIN_TYPE.fullmatch(c.type) else _sort_key([name]) for c, name in pairs)
    return f"hash({', '.join(values)})"


def _sums_sql(rows: str, design: Design, sign: str = "") -> str:
    """Three hashes of each row, shifted against one another.

    DuckDB hashes bytes in words of eight, and a change in a word's last byte reaches only 8 bits
    of its state. Over these shifts every byte reaches at least 80, in half the time of MD5.
    """
    hashes = [f"hash('{'x' * shift}'::BLOB || k)" if shift else "hash(k)" for shift in _SHIFTS]
    terms = ("1", "octet_length(k)", *hashes)
    sums = ", ".join(f"sum({term}::HUGEINT * side)" if sign else f"sum({term})" for term in terms)
    return f"SELECT {sums} FROM (SELECT {_row_bytes(design)} AS k, {sign or 1} AS side FROM {rows})"
