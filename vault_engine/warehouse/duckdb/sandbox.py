"""A sandbox on DuckDB: a file of its own, with the real one attached read-only.

DuckDB is told to touch no file outside the sandbox's folder, which no SQL can take back.
"""

import os
import re
import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path

import duckdb
from filelock import FileLock, Timeout

from vault_engine.common.repeating import repeating
from vault_engine.sql.literals import literal
from vault_engine.sql.names import in_quotes, name_parts
from vault_engine.warehouse.base import (
    Purpose,
    Session,
    Waiting,
    Warehouse,
    WarehouseBusy,
    WarehouseError,
)
from vault_engine.warehouse.duckdb.adapter import DuckDBSession
from vault_engine.warehouse.duckdb.design import TableAddress, creating_sql, read_design
from vault_engine.warehouse.duckdb.sandbox_files import with_own_files
from vault_engine.warehouse.sandbox import OWN, Relations, Scratch, ScratchColumn, in_any_order

REAL = "qvault_real"

_LOOK_SECONDS = 0.15
_MAJOR = int(duckdb.__version__.split(".")[0])
_OWN_SETTINGS = ("access_mode", "temp_directory", "enable_external_access", "lock_configuration")
_NAME = r'(?:"(?:[^"]|"")*"|[^"()])+'
_FOREIGN_KEY = re.compile(rf", FOREIGN KEY \({_NAME}\) REFERENCES {_NAME}\({_NAME}\)")
_LACKING = (duckdb.ConstraintException, duckdb.IOException)


class _Inside(Warehouse):
    """Sessions on whichever connection the sandbox has open."""

    connection: duckdb.DuckDBPyConnection

    def __init__(self, database: str) -> None:
        self._database, self._whole_file = database, threading.Lock()

    def connect(self, purpose: Purpose, database: str = "") -> Session:
        cursor = self.connection.cursor()
        return DuckDBSession(cursor, database or self._database, self._whole_file, {}, lambda: None)

    def close(self) -> None:
        # What is kept has its write-ahead log, and what is not needs no checkpoint.
        with suppress(duckdb.Error):
            self.connection.execute("PRAGMA disable_checkpoint_on_shutdown")
        self.connection.close()


class DuckDBScratch(Scratch):
    warehouse: _Inside

    def create(self, stack: ExitStack) -> None:
        self._real_file = self.project.root / self.project.settings.warehouse.path
        # With the real file's name, `warehouse.mart.sales` means the sandbox's table.
        self.location = str(self.folder / self._real_file.name)
        self._database = self.context.database or ""
        self.warehouse = _Inside(self._database)
        self._has_real = False
        self._shown: dict[str, bool] = {}
        self._connect(walled=True)
        stack.callback(self.warehouse.close)

    def discard(self) -> None:
        """All of it is in its folder."""

    def open_real(self, stack: ExitStack, waiting: Waiting, wanted: Callable[[], None]) -> bool:
        if not self._real_file.is_file():
            return False
        self._waiting, turn = waiting, FileLock(f"{self._real_file}.lock", thread_local=False)
        self._wait_for(partial(_take, turn))
        stack.callback(turn.release)
        stack.callback(self._close_real)
        self._has_real = True
        self._reconnect(walled=True)
        stack.enter_context(repeating(_watcher(Path(turn.lock_file), wanted), _LOOK_SECONDS))
        return True

    @contextmanager
    def loading(self) -> Iterator[None]:
        self._reconnect(walled=False)
        try:
            yield
        finally:
            self._reconnect(walled=True)

    def confined(self, sql: str, session: Session) -> str | None:
        if re.match(r"(FORCE\s+)?INSTALL\b", sql, re.IGNORECASE):
            return None
        return with_own_files(sql, self.folder / "files", session)

    def hit_wall(self, error: WarehouseError) -> bool:
        return isinstance(error.__cause__, duckdb.PermissionException)

    def lacks_data(self, error: WarehouseError) -> bool:
        # error() raises the same class as a constant that makes no sense.
        raised = isinstance(error.__cause__, duckdb.InvalidInputException)
        return raised or isinstance(error.__cause__, _LACKING)

    def relations(self, session: Session) -> Relations:
        where = self._in(self._database if session is self.own else REAL)
        return self._named(
            session.query(
                f"SELECT schema_name, table_name, NULL FROM duckdb_tables() WHERE {where} "
                f"UNION ALL SELECT schema_name, view_name, sql FROM duckdb_views() WHERE {where}"
            )
        )

    def describe(self, session: Session, quoted: str) -> list[ScratchColumn]:
        return [
            # Elsewhere, FLOAT has eight bytes.
            ScratchColumn(
                name, "REAL" if kind == "FLOAT" else kind, null == "NO", key == "PRI", default or ""
            )
            for name, kind, null, key, default, _ in session.query(f"DESCRIBE {quoted}")
        ]

    def routine_texts(self) -> Mapping[str, str]:
        texts: dict[str, str] = defaultdict(str)
        for name, text in [*self._macros, *((row[1], row[2]) for row in self._triggers)]:
            texts[name.lower()] += f" {text}"
        return texts

    def copy_routines(self) -> None:
        """Only a copy of the whole schema has each macro's defaults."""
        sequences = f"SELECT 1 FROM duckdb_sequences() WHERE database_name = '{REAL}'"
        types = f"SELECT 1 FROM duckdb_types() WHERE {self._in(REAL)}"
        if not (self._macros or self.own.query(f"{sequences} UNION ALL {types}")):
            return
        with self.loading():  # A view may read a file.
            self.own.query(f"COPY FROM DATABASE {REAL} TO {in_quotes(self._database)} (SCHEMA)")
            copied = self.relations(self.own)
            in_any_order(copied, lambda name: self.drop(name, view=bool(copied[name])))
            self.own.query("DROP SCHEMA IF EXISTS qvault CASCADE")

    def copy_table(self, table: str, snapshot: str | None = None, *, rows: bool = True) -> None:
        self._remove(table)
        address = TableAddress(self._database, *name_parts(table))
        place, source = address[1:], f"SELECT * FROM {self.real_rows(table)}"
        triggers = [sql for schema, name, sql in self._triggers if (schema, name) == place]
        if snapshot:
            design, source = self.real.checkpoints.look(table, snapshot)
            if design is None:
                return
            making = creating_sql(address, design)
        else:
            self.own.create_schema_for(table)
            making = self._making[place]
        self.own.query(";".join(_FOREIGN_KEY.sub("", sql) for sql in making))
        self._shown[table] = False
        if rows:
            if not snapshot and any("GENERATED ALWAYS" in sql for sql in making):
                source = f"SELECT {self._stored(table)} FROM {self.real_rows(table)}"
            self.own.query(f"INSERT INTO {address} {source}")
        for sql in triggers:
            self.own.query(sql)

    def show_table(self, table: str, snapshot: str | None = None) -> None:
        source = f"SELECT * FROM {self.real_rows(table)}"
        if snapshot:
            design, source = self.real.checkpoints.look(table, snapshot)
            if design is None or design.stored != design.columns:
                return self.copy_table(table, snapshot)
        self._remove(table)
        self.own.create_schema_for(table)
        self.own.query(f"CREATE VIEW {self.quoted(table)} AS {source}")
        self._shown[table] = True
        return None

    def real_rows(self, table: str) -> str | None:
        return f"{REAL}.{self.quoted(table)}"

    def computed_columns(self, table: str) -> set[str]:
        address = TableAddress(self._database, *name_parts(table))
        design = read_design(self.own, address, whole=False)
        return {column.name for column in design.columns if column.generated} if design else set()

    def _stored(self, table: str) -> str:
        design = read_design(self.own, TableAddress(REAL, *name_parts(table)), whole=False)
        return design.listed if design else "*"

    def _remove(self, table: str) -> None:
        view = self._shown.get(table, False)
        try:
            self.drop(table, view=view)
        except WarehouseError:
            self.drop(table, view=not view)

    @cached_property
    def _making(self) -> Mapping[tuple[str, ...], list[str]]:
        """By schema and table. Read for all at once, as each look at the catalog walks it all."""
        found, place = defaultdict(list), "lower(schema_name), lower(table_name)"
        real = f"database_name = '{REAL}'"
        for listing in ("tables", "indexes"):
            for *name, sql in self.own.query(
                f"SELECT {place}, sql FROM duckdb_{listing}() WHERE {real}"
            ):
                found[tuple(name)].append(sql)
        # Loads note in comments which types they may widen.
        for *name, column, comment in self.own.query(
            f"SELECT {place}, column_name, comment FROM duckdb_columns() "
            f"WHERE {real} AND comment IS NOT NULL"
        ):
            target = ".".join(map(in_quotes, (*name, column)))
            found[tuple(name)].append(f"COMMENT ON COLUMN {target} IS {self._text(comment)}")
        return found

    @cached_property
    def _macros(self) -> list[tuple[str, str]]:
        query = "SELECT function_name, macro_definition FROM duckdb_functions()"
        return self.own.query(f"{query} WHERE {self._in(REAL)}")

    @cached_property
    def _triggers(self) -> list[tuple[str, str, str]]:
        query = "SELECT lower(schema_name), lower(table_name), sql FROM duckdb_triggers()"
        return self.own.query(f"{query} WHERE database_name = '{REAL}'") if _MAJOR > 1 else []

    def _in(self, database: str) -> str:
        return f"lower(database_name) = {self._text(database)} AND NOT internal"

    def _text(self, value: object) -> str:
        return literal(str(value), self.dialect)

    def _close_real(self) -> None:
        self._has_real = False
        try:
            self.own.query(f"DETACH DATABASE IF EXISTS {REAL}")
        except WarehouseError:
            self.warehouse.close()

    def _reconnect(self, *, walled: bool) -> None:
        self.warehouse.connection.close()
        self._connect(walled=walled)

    def _connect(self, *, walled: bool) -> None:
        given = self.project.settings.warehouse.config
        config = {name: value for name, value in given.items() if name not in _OWN_SETTINGS}
        try:
            self.warehouse.connection = duckdb.connect(self.location, config={**config})
        except duckdb.Error as error:
            raise WarehouseError(f"{self.location} cannot be opened: {error}") from error
        self.own = self.warehouse.connect(OWN)
        if _MAJOR > 1:
            self.own.query("SET fsync_mode = 'none'")
        if self._has_real:
            self._wait_for(self._attach)
            self.real = self.warehouse.connect(OWN, REAL)
            self.real.query(f"USE {REAL}")
        if walled:
            self.own.query(
                f"SET allowed_paths = []; SET allowed_directories = [{self._text(self.folder)}]; "
                "SET enable_external_access = false"
            )

    def _attach(self) -> str | None:
        """SQL may write to the path of any attached file, so that path must lead nowhere."""
        links = {end: self.folder / f"{REAL}{end}" for end in (".wal", "")}
        try:
            for end, link in links.items():
                if (file := Path(f"{self._real_file.resolve()}{end}")).exists():
                    try:
                        os.link(file, link)
                    except OSError:
                        shutil.copyfile(file, link)
            self.own.query(f"ATTACH {self._text(links[''])} AS {REAL} (READ_ONLY, TYPE duckdb)")
        except WarehouseError as error:
            if "Could not set lock" not in str(error):
                raise
            pid = re.search(r"PID (\d+)", str(error))
            return f"Process {pid[1]}" if pid else "Another program"
        finally:
            for link in links.values():
                link.unlink(missing_ok=True)
        return None

    def _wait_for(self, attempt: Callable[[], str | None]) -> None:
        deadline = time.monotonic() + self.project.settings.warehouse.lock_timeout
        while holder := attempt():
            busy = WarehouseBusy(holder, self._real_file.name)
            if time.monotonic() > deadline:
                raise WarehouseError(f"{busy.cause}. Try again later, or raise `lock_timeout`.")
            self._waiting(busy)
            time.sleep(0.1)


def _take(turn: FileLock) -> str | None:
    try:
        turn.acquire(blocking=False)
    except Timeout:
        return "A run"
    return None


def _watcher(lock: Path, wanted: Callable[[], None]) -> Callable[[], None]:
    """A run that waits for its turn keeps touching the lock file."""
    seen: list[int] = []

    def look() -> None:
        with suppress(OSError):
            seen.append(lock.stat().st_mtime_ns)
        del seen[:-4]
        if len(set(seen)) > 2:
            wanted()

    return look


SCRATCH = DuckDBScratch
