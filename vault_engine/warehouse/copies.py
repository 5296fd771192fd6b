"""Checkpoints where there are no clones: one copy of a table, with the rows that went and came.

A copy has the table's columns as `c1`, `c2` and so on, after `came` and `went`. The snapshots in
it are numbered steps. A row belongs to those from `came` up to, but not including, `went`, which
is NULL for the rows of the last. A table whose columns change starts another copy.
"""

import json
from abc import abstractmethod
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import NamedTuple
from uuid import uuid4

from vault_engine.sql.names import in_quotes
from vault_engine.warehouse.checkpoints import CheckpointStore, Kept, digest_of
from vault_engine.warehouse.table_design import Design


class Copied(NamedTuple):
    """The outcome of bringing a copy up to date."""

    sums: list[int]
    """The table's number of rows, their size in bytes, and the sums of their hashes."""
    added: int
    origins: str = ""


class CopyStore(CheckpointStore):
    """What DuckDB's and PostgreSQL's stores share."""

    @abstractmethod
    def _turn(self, tables: Iterable[str]) -> AbstractContextManager[list[str]]:
        """A `_transaction` beside which no other works on the snapshots of these tables."""

    @abstractmethod
    def _design(self, table: str) -> Design | None:
        """None for a view or a missing table. May raise OutOfReach."""

    @abstractmethod
    def _quoted(self, table: str) -> str: ...

    @abstractmethod
    def _start_copy(self, table: str, design: Design, copy: str) -> Copied:
        """Create the copy, with the table's rows as step 1."""

    @abstractmethod
    def _advance(self, table: str, design: Design, last: Kept, only_added_to: bool) -> Copied:
        """Make the table's rows the step after `last`."""

    def _keep(
        self, table: str, name: str, max_rows: int | None, only_added_to: bool
    ) -> Kept | None:
        with self._turn([table]) as closing:
            earlier = self._latest_kept(table, name)
            if same := [kept for kept in earlier if kept.name == name]:
                return same[0]
            kept = Kept(table, name)
            if design := self._design(table):
                if self._has_more_rows(self._quoted(table), max_rows):
                    return None
                kept = self._copy(kept, design, earlier, only_added_to)
            else:
                kept = kept._replace(sums=self._view_sql(table))
            closing += self._listing_sql(kept)
        return kept

    def _latest_kept(self, table: str, name: str) -> list[Kept]:
        """The last step of each copy, and the snapshot of that name. Contexts make thousands."""
        ours = f"FROM {self._list} WHERE {self._of(table)}"
        query = (
            f"SELECT {', '.join(Kept._fields)} {ours} AND (name = {self.session.literal(name)} "
            f"OR step IN (SELECT max(step) {ours} AND step > 0 GROUP BY copy_name))"
        )
        return [Kept(*row) for row in self.session.query(query)]

    def _copy(self, new: Kept, design: Design, earlier: list[Kept], only_added_to: bool) -> Kept:
        if last := last_alike(earlier, design):
            copy, step = last.copy_name, last.step + 1
            sums, added, origins = self._advance(new.target, design, last, only_added_to)
        else:
            copy, step = f"checkpoint_{uuid4().hex}", 1
            table = self.session.control_table(copy)
            sums, added, origins = self._start_copy(new.target, design, table)
        return new._replace(
            digest=digest_of(design, sums),
            row_count=sums[0],
            byte_count=added * sums[1] // max(sums[0], 1),
            design=json.dumps(design),
            copy_name=copy,
            step=step,
            sums=json.dumps(sums),
            origins=origins,
        )

    def _forget(self, table: str, names: Collection[str]) -> None:
        with self._turn([table]) as closing:
            every = self._all_kept(table)
            for copy in {kept.copy_name for kept in every if kept.name in names} - {""}:
                steps = {kept.step: kept.name for kept in every if kept.copy_name == copy}
                left = sorted(step for step, name in steps.items() if name not in names)
                closing += _pruning_sql(self.session.control_table(copy), left, max(steps))
            closing += self._unlisting_sql(table, names)

    def _query_for(self, kept: Kept, design: Design) -> str:
        pairs = zip(copy_columns(design), design.stored, strict=True)
        listed = ", ".join(f"{own} AS {in_quotes(column.name)}" for own, column in pairs)
        return f"SELECT {listed} FROM {self._rows_of(kept)}"

    def _rows_of(self, kept: Kept) -> str:
        """What follows FROM to give a snapshot's rows."""
        copy = self.session.control_table(kept.copy_name)
        return f"{copy} WHERE came <= {kept.step} AND (went IS NULL OR went > {kept.step})"


def copy_columns(design: Design) -> list[str]:
    return [f"c{number}" for number in range(1, len(design.stored) + 1)]


def last_alike(earlier: Iterable[Kept], design: Design) -> Kept | None:
    """The last step of the copy that can take rows of this design."""
    newest_first = sorted((kept for kept in earlier if kept.design), key=lambda kept: -kept.step)
    alike = (k for k in newest_first if Design.from_json(k.design).layout == design.layout)
    return next(alike, None)


def sums_after(last: Kept, change: Iterable[int | None]) -> list[int]:
    """A snapshot's sums, with those of the rows that moved since."""
    return [a + (b or 0) for a, b in zip(json.loads(last.sums), change, strict=True)]


def _pruning_sql(copy: str, left: list[int], last: int) -> list[str]:
    """Removes the rows that belong to none of the steps that are `left`."""
    if not left:
        return [f"DROP TABLE IF EXISTS {copy}"]
    gaps = [f"(came > {a} AND went <= {b})" for a, b in pairwise([0, *left]) if b > a + 1]
    pruning = [f"DELETE FROM {copy} WHERE {' OR '.join([*gaps, f'came > {left[-1]}'])}"]
    if left[-1] < last:
        pruning.append(f"UPDATE {copy} SET went = NULL WHERE went > {left[-1]}")
    return pruning
