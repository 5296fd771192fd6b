"""Keeps checkpoints on PostgreSQL."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from vault_engine.common.postgres import lock_key
from vault_engine.sql.dialects.postgres import POSTGRES
from vault_engine.sql.names import in_quotes, quote_table
from vault_engine.warehouse.base import WarehouseError
from vault_engine.warehouse.checkpoints import NO_TABLE, Kept, OutOfReach, Restore, digest_of
from vault_engine.warehouse.control_tables import list_sql
from vault_engine.warehouse.copies import Copied, CopyStore, copy_columns, last_alike, sums_after
from vault_engine.warehouse.postgres import rows
from vault_engine.warehouse.postgres.design import read_design
from vault_engine.warehouse.postgres.origins import (
    Origins,
    carried_over,
    copy_rows_in_question,
    origins_now,
)
from vault_engine.warehouse.postgres.restoring import (
    OWN_SETTINGS,
    Restoration,
    TableRestore,
    find_relation,
)
from vault_engine.warehouse.postgres.views import SavedView, look_up, views_on
from vault_engine.warehouse.table_design import Design

REWRITTEN_SHARE = 4
"""A table counts as rewritten if more than one row in so many was written since its last step."""


class PostgresCheckpoints(CopyStore):
    """Readers of a table are not held up, unless a restore changes its columns or its keys."""

    @contextmanager
    def _turn(self, tables: Iterable[str]) -> Iterator[list[str]]:
        keys = {lock_key("qvault checkpoints", self.session.control_schema, t) for t in tables}
        locks = (f"SELECT pg_advisory_xact_lock({key})" for key in sorted(keys))
        with self._transaction() as closing:
            # Each statement must see what was committed while it waited for its turn.
            level = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED"
            self.session.query("; ".join([level, OWN_SETTINGS, *locks]))
            yield closing

    def _quoted(self, table: str) -> str:
        return quote_table(table, POSTGRES)

    def _design(self, table: str, *, fittings: bool = True) -> Design | None:
        found = find_relation(self.session, table)
        if found is None or found.is_view:
            return None
        if not found.within_reach:
            raise OutOfReach
        self.session.query(f"LOCK TABLE {self._quoted(table)} IN ACCESS SHARE MODE")
        return read_design(self.session.query, found.oid, fittings=fittings)

    def _digest(self, table: str) -> str:
        with self._turn([table]):
            design = self._design(table, fittings=False)
            return digest_of(design, self._sums(table, design)) if design else NO_TABLE

    def _is_table(self, table: str) -> bool:
        with self._turn(()):
            return self._design(table, fittings=False) is not None

    def _view_sql(self, name: str) -> str:
        found = find_relation(self.session, name)
        if found is None or not found.is_view:
            return ""
        if found.kind == "m":
            raise OutOfReach  # Its rows can be refreshed, but not put back.
        design = read_design(partial(look_up, self.session), found.oid)
        return SavedView(self._quoted(name), False, design).creating

    def _define_view(self, name: str, sql: str) -> None:
        with self._turn([name]):
            there = find_relation(self.session, name)
            above = views_on(self.session, self._quoted(name), None) if there else []
            statements = [view.dropping for view in reversed(above)]
            statements += [f"DROP VIEW IF EXISTS {self._quoted(name)}", sql]
            self.session.query("; ".join([*statements, *(view.creating for view in above)]))

    def _mend_key(self, table: str, key: str) -> bool:
        try:
            self.session.query(f"ALTER TABLE {table} VALIDATE CONSTRAINT {in_quotes(key)}")
        except WarehouseError as error:
            # Class 42: the table or the key has been dropped since.
            return str(getattr(error.__cause__, "sqlstate", "")).startswith("42")
        return True

    def _sums(self, table: str, design: Design) -> list[int]:
        """The caller has the table's turn."""
        quoted, last = self._quoted(table), last_alike(self._latest_kept(table, ""), design)
        known = last and self._origins(table, design, last)[0]
        if not (last and known and known.noted):
            return self._numbers(rows.sums_sql(rows.values_of(design), f"{quoted} AS t"))
        change = rows.change_sql(quoted, design, known, self._in_question(table, last, known))
        return sums_after(last, self._numbers(change))

    def _in_question(self, table: str, last: Kept, known: Origins) -> str:
        quoted, copy = self._quoted(table), self.session.control_table(last.copy_name)
        return copy_rows_in_question(self.session, quoted, copy, known.noted, last.row_count)

    def _origins(self, table: str, design: Design, last: Kept) -> tuple[Origins, Origins | None]:
        """What still holds of the last step's, and what would hold if all were noted now."""
        now = origins_now(self.session, self._quoted(table), design)
        before = Origins.from_json(last.origins)
        return carried_over(before, now) if before and now else Origins("", 0, 0), now

    def _start_copy(self, table: str, design: Design, copy: str) -> Copied:
        columns, now = copy_columns(design), origins_now(self.session, self._quoted(table), design)
        sums = self._numbers(
            f"CREATE TABLE {copy} (came, went, origin, {', '.join(columns)}) AS "
            f"SELECT 1, NULL::integer, t.ctid, {', '.join(rows.values_of(design))} "
            f"FROM {self._quoted(table)} AS t; {rows.sums_sql(columns, copy)}"
        )
        return Copied(sums, sums[0], json.dumps(now) if now else "")

    def _advance(self, table: str, design: Design, last: Kept, only_added_to: bool) -> Copied:
        copy, step = self.session.control_table(last.copy_name), last.step + 1
        known, now = self._origins(table, design, last)
        if only_added_to and not now:
            return self._append(table, design, last)
        # With nothing known of the last step, this is the moment to learn.
        most = -1 if now is None else last.row_count // REWRITTEN_SHARE if known.seen else 2**62
        copy_rows = self._in_question(table, last, known)
        notes, added, *change = self._numbers(
            rows.advancing_sql(self._quoted(table), design, known, copy_rows, copy, step, most)
        )
        if last.origins:
            # If the new step is forgotten, the copy's origins are no longer those of the last.
            self.session.query(
                f"UPDATE {self._list} SET origins = '' WHERE {self._of(table)} AND origins <> '' "
                f"AND copy_name = {self.session.literal(last.copy_name)}"
            )
        origins = now if notes else now and known._replace(seen=now.seen)
        return Copied(sums_after(last, change), added, json.dumps(origins) if origins else "")

    def _append(self, table: str, design: Design, last: Kept) -> Copied:
        """Tries the rows of the transactions since the one that listed the last snapshot."""
        copy, step = self.session.control_table(last.copy_name), last.step + 1
        name = list_sql(self.session, [last.name])
        since = f"SELECT age(xmin) FROM {self._list} WHERE {self._of(table)} AND name = {name}"
        change = self._numbers(
            f"INSERT INTO {copy} SELECT {step}, NULL, t.ctid, {', '.join(rows.values_of(design))} "
            f"FROM {self._quoted(table)} AS t WHERE age(t.xmin) < ({since}); "
            + rows.sums_sql(copy_columns(design), f"{copy} WHERE came = {step}")
        )
        if (sums := sums_after(last, change)) == self._sums(table, design):
            return Copied(sums, change[0])
        return self._advance(table, design, last._replace(sums=json.dumps(sums)), False)

    def _restore(self, places: Sequence[Restore]) -> None:
        restoration = Restoration(self.session)
        with self._turn(place.table for place in places) as closing:
            ordered = sorted(places, key=lambda place: place.table)
            planned = {place.table: self._plan(place) for place in ordered}
            restoration.carry_out([plan for place in places if (plan := planned[place.table])])
            closing += (sql for place in places for sql in self._receipts_sql(place))
            closing += (self._suspension_sql(*key) for key in restoration.not_valid)

    def _plan(self, place: Restore) -> TableRestore | None:
        kept, found = self._wanted(place), find_relation(self.session, place.table)
        quoted, now = self._quoted(place.table), None
        if found and not found.is_view:
            self.session.query(f"LOCK TABLE {quoted} IN EXCLUSIVE MODE")
            now = read_design(self.session.query, found.oid)
        plan = TableRestore(place, found, now, now, keeps_rows=not place.empty)
        if kept is None:
            return plan if now and (place.empty or place.then) else None
        if not kept.design:
            return plan._replace(then=None, keeps_rows=False) if now else None
        if found and now and not found.within_reach:
            raise WarehouseError(f"Not every row of {place.table} can be read and written now")
        plan = plan._replace(then=Design.from_json(kept.design))
        if place.empty or (now and digest_of(now, self._sums(place.table, now)) == kept.digest):
            return plan
        copy = self.session.control_table(kept.copy_name)
        return plan._replace(keeps_rows=False, copy=copy, rows=self._rows_of(kept))

    def _numbers(self, sql: str) -> list[int]:
        return [int(value) for value in self.session.query(sql)[0]]
