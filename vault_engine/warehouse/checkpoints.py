"""The checkpoint store: named snapshots of tables, kept in the warehouse's control schema.

It decides nothing. Callers say what to keep, restore and forget, and each warehouse's folder says
how. The control table `checkpoints` lists the snapshots, and `checkpoint_files` has the receipts
from `loaded_files` that belong to each.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import xxhash

from vault_engine.warehouse.base import (
    Session,
    WarehouseError,
    explained,
)
from vault_engine.warehouse.control_tables import insert_sql, list_sql
from vault_engine.warehouse.table_design import Design

NO_TABLE = "none"
"""The digest of a name that is no table: missing, or a view."""

_SUSPENDED = "suspended key"
_VIEW_HEAD = re.compile(
    r"""CREATE\s+(?:OR\s+REPLACE\s+)?((?:\w+\s+)*?VIEW)\s+(?:IF\s+NOT\s+EXISTS\s+)?"""
    r"""(?:"[^"]*"|[\w$.])+""",
    re.IGNORECASE,
)


class Presence(Enum):
    """What a name stands for."""

    MISSING = auto()
    TABLE = auto()
    VIEW = auto()
    OUT_OF_REACH = auto()


@dataclass(frozen=True)
class Snapshot:
    """What a table held at one moment."""

    rows: int
    bytes: int
    """An estimate of what it added to the store, before any compression; 0 for a clone."""
    digest: str


@dataclass(frozen=True)
class Restore:
    """What to do to one table, in the order of the fields."""

    table: str
    snapshot: str | None
    """None starts from the table as it is."""
    empty: bool = False
    """Remove every row, and the receipts of the files that were loaded."""
    then: tuple[str, ...] = ()
    """Statements to run afterwards, unless there is no table by then."""


class Kept(NamedTuple):
    """A row of the control table `checkpoints`."""

    target: str
    name: str
    digest: str = NO_TABLE
    """Empty while a clone is being made or dropped."""
    row_count: int = 0
    byte_count: int = 0
    design: str = ""
    """The table's `Design`, as JSON. Empty if there was no table."""
    copy_name: str = ""
    """The table in the control schema that has the rows."""
    step: int = 0
    """Its place among the snapshots that share that table."""
    sums: str = ""
    """With no design, a view's definition. For a suspended foreign key, its SQL."""
    origins: str = ""
    """What the warehouse's store knows of where the table's rows lay."""

    @property
    def snapshot(self) -> Snapshot:
        return Snapshot(self.row_count, self.byte_count, self.digest)


class OutOfReach(Exception):
    """The table is there, but its rows cannot all be read or put back."""


class CheckpointStore(ABC):
    """One session's way to the store. Each method is a transaction of its own."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._list = session.control_table("checkpoints")
        self._files = session.control_table("checkpoint_files")
        self._receipts = session.control_table("loaded_files")
        self._views_to_define: dict[str, str] = {}

    def digest(self, table: str) -> str:
        """Covers the columns' names, types and order, and the rows in any order."""
        try:
            return self._digest(table)
        except OutOfReach:
            return NO_TABLE

    def presence(self, table: str) -> Presence:
        try:
            if self._is_table(table):
                return Presence.TABLE
            return Presence.VIEW if self._view_sql(table) else Presence.MISSING
        except OutOfReach:
            return Presence.OUT_OF_REACH

    def digests(self, table: str) -> set[str]:
        """Those of the table's snapshots."""
        return {kept.digest for kept in self._all_kept(table)} - {""}

    def keep(
        self, table: str, name: str, *, max_rows: int | None = None, only_added_to: bool = False
    ) -> Snapshot | None:
        """Take a snapshot, unless the table has one of this name. None if it can have none.

        `only_added_to` is a hint that saves time where it proves true, and is never relied on.
        """
        fix = "If the disk is full, free some space. To do without checkpoints, set `history: 0`."
        try:
            with explained(f"A checkpoint of {table} could not be kept", fix):
                kept = self._keep(table, name, max_rows, only_added_to)
        except OutOfReach:
            return None
        return kept.snapshot if kept else None

    def restore(self, places: Sequence[Restore]) -> None:
        """Take these tables back together. Each may be named once."""
        if len({place.table for place in places}) < len(places):
            raise ValueError("A table is named twice.")
        self._views_to_define.clear()
        if places:
            tables = ", ".join(place.table for place in places)
            fix = "Mend that, or drop what has been added since and is in the way, and try again."
            with explained(f"{tables} could not be restored", fix):
                self._restore(places)
                for table, sql in self._views_to_define.items():
                    if sql != self._view_sql(table):
                        self._define_view(table, sql)

    def mend_keys(self) -> list[str]:
        """Enforce again the foreign keys that restores suspended, where the rows now meet them.

        Returns the tables whose keys must wait longer.
        """
        query = f"SELECT DISTINCT target, sums FROM {self._list} WHERE name = '{_SUSPENDED}'"
        waiting = set()
        for table, key in self.session.query(query):
            if self._mend_key(table, key):
                done = f"{self._of(table)} AND sums = {self.session.literal(key)}"
                self.session.record(f"DELETE FROM {self._list} WHERE {done}")
            else:
                waiting.add(table)
        return sorted(waiting)

    def forget(self, table: str, names: Collection[str]) -> None:
        """Remove those of the snapshots that exist, and the rows that only they needed."""
        if names:
            self._forget(table, names)

    def names(self) -> dict[str, set[str]]:
        """Every snapshot, by table."""
        found: dict[str, set[str]] = {}
        query = f"SELECT target, name FROM {self._list} WHERE digest <> ''"
        for table, name in self.session.query(query):
            found.setdefault(table, set()).add(name)
        return found

    def look(self, table: str, name: str) -> tuple[Design | None, str]:
        """A snapshot's design, and a query for its stored columns. It changes nothing."""
        kept = self._wanted(Restore(table, name))
        if kept is None or not kept.design:
            return None, ""
        design = Design.from_json(kept.design)
        return design, self._query_for(kept, design)

    @abstractmethod
    def _query_for(self, kept: Kept, design: Design) -> str: ...

    @abstractmethod
    def _digest(self, table: str) -> str: ...

    @abstractmethod
    def _is_table(self, table: str) -> bool:
        """May raise OutOfReach."""

    @abstractmethod
    def _view_sql(self, name: str) -> str:
        """What `_define_view` needs to make the view again. Empty if it is no view."""

    def _define_view(self, name: str, sql: str) -> None:
        self.session.query(sql)

    def _mend_key(self, table: str, key: str) -> bool:
        """Whether the key is enforced again, or has no table left to hold it."""
        return True

    def _suspension_sql(self, table: str, key: str) -> str:
        noted = Kept(table, _SUSPENDED, digest="", sums=key)
        return insert_sql(self.session, "checkpoints", [noted])

    @abstractmethod
    def _keep(
        self, table: str, name: str, max_rows: int | None, only_added_to: bool
    ) -> Kept | None: ...

    @abstractmethod
    def _restore(self, places: Sequence[Restore]) -> None: ...

    @abstractmethod
    def _forget(self, table: str, names: Collection[str]) -> None: ...

    @contextmanager
    def _transaction(self) -> Iterator[list[str]]:
        """Statements that are added to the list travel with the commit."""
        last: list[str] = []
        self.session.begin()
        try:
            yield last
            self.session.commit(*last)
        except BaseException:
            self.session.rollback()
            raise

    def _all_kept(self, table: str) -> list[Kept]:
        query = f"SELECT {', '.join(Kept._fields)} FROM {self._list} WHERE {self._of(table)}"
        return [Kept(*row) for row in self.session.query(query)]

    def _wanted(self, place: Restore) -> Kept | None:
        """The snapshot that a place names."""
        if place.snapshot is None:
            return None
        for kept in self._all_kept(place.table):
            if kept.name == place.snapshot and kept.digest:
                if kept.sums and not kept.design:
                    self._views_to_define[place.table] = kept.sums
                return kept
        raise WarehouseError(f"The warehouse has no checkpoint {place.snapshot} of {place.table}")

    def _has_more_rows(self, quoted: str, most: int | None) -> bool:
        if most is None:
            return False
        return bool(self.session.query(f"SELECT count(*) > {most} FROM {quoted}")[0][0])

    def _listing_sql(self, kept: Kept) -> list[str]:
        name = list_sql(self.session, [kept.name])
        return [
            f"INSERT INTO {self._files} SELECT {name}, target, path, digest, mark "
            f"FROM {self._receipts} WHERE {self._of(kept.target)}",
            insert_sql(self.session, "checkpoints", [kept]),
        ]

    def _unlisting_sql(self, table: str, names: Collection[str]) -> list[str]:
        where = f"{self._of(table)} AND name IN {list_sql(self.session, names)}"
        return [f"DELETE FROM {listing} WHERE {where}" for listing in (self._files, self._list)]

    def _receipts_sql(self, place: Restore) -> Iterator[str]:
        """Makes the receipts of loaded files agree with the rows that the table is to have."""
        if place.snapshot is not None or place.empty:
            yield f"DELETE FROM {self._receipts} WHERE {self._of(place.table)}"
        if place.snapshot is not None and not place.empty:
            yield (
                f"INSERT INTO {self._receipts} SELECT target, path, digest, mark "
                f"FROM {self._files} WHERE {self._of(place.table)} "
                f"AND name = {list_sql(self.session, [place.snapshot])}"
            )

    def _of(self, table: str) -> str:
        return f"target = {list_sql(self.session, [table])}"


def replacing_view(definition: str, quoted: str) -> str:
    """A view's CREATE as the catalog has it, made to replace the view of that full name."""
    return _VIEW_HEAD.sub(lambda head: f"CREATE OR REPLACE {head[1]} {quoted}", definition, count=1)


def digest_of(design: Design, sums: Sequence[int]) -> str:
    """`sums` are the number of rows and the sums of their hashes."""
    return xxhash.xxh3_128_hexdigest(json.dumps([design.layout, list(sums)]).encode())
