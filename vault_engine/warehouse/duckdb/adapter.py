"""DuckDB as the warehouse: one open file, and a cursor for each job."""

import json
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
from filelock import FileLock, Timeout

from vault_engine.catalog.project import Project
from vault_engine.common.clock import format_duration
from vault_engine.common.errors import Refusal
from vault_engine.sql.dialects.duckdb import DUCKDB
from vault_engine.sql.literals import literal
from vault_engine.sql.model import Kind, Statement
from vault_engine.sql.names import name_parts, quote_identifier
from vault_engine.warehouse.base import (
    Counts,
    Purpose,
    Session,
    Waiting,
    Warehouse,
    WarehouseBusy,
    WarehouseError,
)
from vault_engine.warehouse.duckdb.counts import run_counted

if TYPE_CHECKING:
    import pyarrow

    from vault_engine.loads.request import LoadRequest
    from vault_engine.warehouse.checkpoints import CheckpointStore

_GLOBAL_SETTINGS = "SELECT name, value FROM duckdb_settings() WHERE scope = 'GLOBAL'"
_DATABASES = "SELECT lower(database_name) FROM duckdb_databases() WHERE NOT internal"
_BRINGS_TRIGGERS = re.compile(r"\b(TRIGGER|IMPORT|DATABASE|ATTACH)\b", re.IGNORECASE)
_SET_VARIABLE = re.compile(r"\s*(SET|RESET)\s+(VARIABLE|SESSION|search_path|schema)\b", re.I)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        raise WarehouseError(str(error)) from error


class DuckDBWarehouse(Warehouse):
    def __init__(
        self,
        path: Path,
        config: dict[str, Any],
        lock_timeout: float,
        waiting: Waiting,
    ) -> None:
        """`waiting` is called, again and again, while another process has the file."""
        self.path = path
        self._config = config
        self._lock_timeout = lock_timeout
        self._waiting = waiting
        self._idle = threading.Condition()
        self._sessions = 0
        self._whole_file = threading.Lock()
        self._table_turns: dict[str, threading.Lock] = {}
        self._lent = False
        self._triggers = threading.Event()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # Held for the whole run, even while the file itself is lent to a command.
            self._turn = FileLock(f"{path}.lock", thread_local=False)
            self._wait_for(self._take_turn)
        except OSError as error:
            raise WarehouseError(f"{path} cannot be opened: {error.strerror}.") from error
        try:
            self._wait_for(self._open)
        except BaseException:
            self._turn.release()
            raise

    @classmethod
    def open(cls, project: Project, waiting: Waiting) -> Warehouse:
        own = project.settings.warehouse
        return cls(project.root / own.path, dict(own.config), own.lock_timeout, waiting)

    @classmethod
    def open_resource(cls, resource: Any, project: Project, waiting: Waiting) -> Warehouse:
        """The resource's own `get_connection` can neither wait its turn nor be cancelled."""
        if resource.database.startswith(":memory:"):
            raise Refusal(
                "A DuckDB in memory loses every table when a run ends.", "Give it a file."
            )
        # Within a process, DuckDB shares a file only between connections configured alike.
        config = {"custom_user_agent": "dagster", **resource.connection_config}
        timeout = project.settings.warehouse.lock_timeout
        return cls(Path(resource.database).resolve(), config, timeout, waiting)

    def connect(self, purpose: Purpose) -> Session:
        with self._idle, _translated():
            self._idle.wait_for(lambda: not self._lent)
            cursor = self._connection.cursor()
            self._sessions += 1
        session = DuckDBSession(
            cursor,
            self._database,
            self._whole_file,
            self._table_turns,
            self._session_closed,
            self._alone,
        )
        session.free_memory, session.triggers = self._free_memory, self._triggers
        return session

    @contextmanager
    def lent(self) -> Iterator[None]:
        with self._idle:
            self._idle.wait_for(lambda: not self._lent and not self._sessions)
            self._lent = True
            self._connection.close()
        try:
            yield
        finally:
            with self._idle:
                self._lent = False
                self._idle.notify_all()
                self._wait_for(self._open)

    def close(self) -> None:
        try:
            with _translated():
                self._connection.close()
        finally:
            self._turn.release()

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """For one of the sessions. It waits until the others have closed, or wait here too."""
        with self._idle:
            self._sessions -= 1
            self._idle.notify_all()
            self._idle.wait_for(lambda: not self._lent and not self._sessions)
            self._lent, self._sessions = True, 1
        try:
            yield
        finally:
            with self._idle:
                self._lent = False
                self._idle.notify_all()

    def _free_memory(self) -> None:
        """DuckDB keeps what it has written in memory until it reaches its limit.

        Lowering the limit for a moment drops that. It could fail another job's statement, so it
        is done only while there is one session.
        """
        own = {name.lower(): value for name, value in self._config.items()}
        limit = own.get("memory_limit") or own.get("max_memory")
        restore = f"SET memory_limit = {literal(limit, DUCKDB)}" if limit else "RESET memory_limit"
        with self._idle:
            for sql in ("SET memory_limit = '32MB'", restore) if self._sessions == 1 else ():
                with suppress(duckdb.Error):
                    self._connection.execute(sql)

    def _session_closed(self) -> None:
        with self._idle:
            self._sessions -= 1
            self._idle.notify_all()

    def _wait_for(self, attempt: Callable[[], str | None]) -> None:
        deadline = time.monotonic() + self._lock_timeout
        while holder := attempt():
            if time.monotonic() > deadline:
                raise WarehouseError(
                    f"{holder} still has {self.path.name} after "
                    f"{format_duration(self._lock_timeout)}. Close it, or raise `lock_timeout`."
                )
            self._waiting(WarehouseBusy(holder, self.path.name))
            time.sleep(0.1)

    def _take_turn(self) -> str | None:
        try:
            self._turn.acquire(blocking=False)
        except Timeout:
            with suppress(OSError):
                Path(self._turn.lock_file).touch()  # A sandbox that sees this gives way.
            return "Another run"
        return None

    def _open(self) -> str | None:
        try:
            self._connection = duckdb.connect(str(self.path), config=self._config)
        except duckdb.Error as error:
            if not re.search("Could not set lock|being used by another process", str(error)):
                raise WarehouseError(f"{self.path} cannot be opened: {error}") from error
            pid = re.search(r"PID (\d+)", str(error))
            return f"Process {pid[1]}" if pid else "Another program"
        self._database = str(self._connection.execute("SELECT current_database()").fetchall()[0][0])
        with suppress(duckdb.CatalogException):  # DuckDB 1 has none.
            if self._connection.execute("FROM duckdb_triggers() LIMIT 1").fetchall():
                self._triggers.set()
        return None


class DuckDBSession(Session):
    dialect = DUCKDB

    def __init__(
        self,
        cursor: duckdb.DuckDBPyConnection,
        database: str,
        whole_file: threading.Lock,
        table_turns: dict[str, threading.Lock],
        closed: Callable[[], None],
        alone: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self.alone = alone
        self._cursor = cursor
        self._database = database
        self._closed = closed
        self._attached: set[str] = set()
        self._undo: list[str] = []
        self._whole_file = whole_file
        self._has_whole_file = self._cancelled = False
        self._table_turns = table_turns
        self.free_memory: Callable[[], None] = lambda: None
        self.triggers = threading.Event()
        """Shared by the file's sessions, and set once it may have a trigger."""

    @property
    def checkpoints(self) -> "CheckpointStore":
        from vault_engine.warehouse.duckdb.checkpoints import DuckDBCheckpoints

        return DuckDBCheckpoints(self, self._database, self._table_turns)

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        with _translated():
            return self._cursor.execute(sql).fetchall()

    def arrow_table(self, query: str) -> "pyarrow.Table":
        with _translated():
            return self._cursor.sql(query).to_arrow_table()

    def run(self, statement: Statement, sql: str) -> Counts:
        if statement.verb == "SET":
            sql = self.narrowed(sql)
        if _BRINGS_TRIGGERS.search(statement.text):
            self.triggers.set()
        with _translated(), self._undone_on_close(statement, sql):
            return run_counted(self._cursor, statement, sql)

    def load(self, request: "LoadRequest") -> Counts:
        from vault_engine.warehouse.duckdb.load import load_into_duckdb

        with _translated():
            return load_into_duckdb(self._cursor, request, self.free_memory)

    def commit(self, *last: str) -> None:
        self.query(";".join([*last, "COMMIT"]))

    def row_literal(self, values: Iterable[object]) -> str:
        # The column's type converts a string, at a fraction of what a typed literal costs to plan.
        return super().row_literal(str(v) if isinstance(v, date | bool) else v for v in values)

    def rows_source(self, rows: Sequence[str]) -> str:
        # DuckDB plans a SELECT of constants faster than VALUES, and every statement pays for one.
        return f"SELECT {rows[0][1:-1]}" if len(rows) == 1 else super().rows_source(rows)

    def bulk_source(
        self, columns: Mapping[str, str], rows: Sequence[Sequence[object]]
    ) -> str | None:
        records = [dict(zip(columns, row, strict=True)) for row in rows]
        data = literal(json.dumps(records, default=str), self.dialect)
        return f"SELECT unnest(from_json({data}, '{json.dumps([columns])}'), recursive := true)"

    def cancel(self) -> None:
        self._cancelled = True
        self._cursor.interrupt()

    def close(self) -> None:
        if self._undo:
            self.rollback()
            self._undo.append(f"USE {self._quoted(self._database)}")
        for sql in reversed(self._undo):
            with suppress(WarehouseError):
                self.query(sql)
        try:
            self._cursor.close()
        finally:
            if self._has_whole_file:
                self._whole_file.release()
            self._closed()

    def control_table(self, name: str) -> str:
        return f"{self._quoted(self._database)}.qvault.{name}"

    def create_schema_for(self, table: str) -> None:
        parts = name_parts(table)
        if len(parts) == 2 and parts[0] in {"main", self._database.lower(), *self._attached}:
            return
        database, schema = (self._database, *parts)[-3:-1]
        self.query(f"CREATE SCHEMA IF NOT EXISTS {self._quoted(database)}.{self._quoted(schema)}")

    def may_have_triggers(self) -> bool:
        return self.triggers.is_set()

    def shares_commit(self, statement: Statement) -> bool:
        """A transaction writes to only one attached database."""
        if self.dialect.is_outside_transactions(statement.verb):
            return False
        if self._attached and statement.unresolved:
            return False
        places = (name_parts(name)[:-1] for name in statement.writes)
        return not any(len(place) > 1 or place[0] in self._attached for place in places)

    def narrowed(self, sql: str) -> str:
        """Makes a SET hold for this session alone, if it can. Other SQL is left as it is."""
        if _SET_VARIABLE.match(sql):
            return sql
        narrowed = re.sub(r"^\s*SET\s+(GLOBAL\s)?", "SET SESSION ", sql, flags=re.IGNORECASE)
        if narrowed == sql:
            return sql
        try:
            with self._cursor.cursor() as trial:
                trial.execute(narrowed)
        except duckdb.Error:
            return sql
        return narrowed

    @contextmanager
    def _undone_on_close(self, statement: Statement, sql: str) -> Iterator[None]:
        """Attached databases and most settings belong to the file, not to this cursor."""
        if statement.verb == "ATTACH":
            self._take_whole_file()
            before = {name for (name,) in self.query(_DATABASES)}
            yield
            self._attached = {name for (name,) in self.query(_DATABASES)} - {self._database.lower()}
            self._undo += [f"DETACH {self._quoted(name)}" for name in self._attached - before]
        elif (
            statement.kind is Kind.SETTING
            and statement.verb != "USE"
            and not _SET_VARIABLE.match(sql)
        ):
            self._take_whole_file()
            settings = dict(self.query(_GLOBAL_SETTINGS))
            yield
            for name, value in self.query(_GLOBAL_SETTINGS):
                if settings.get(name, value) != value:
                    old = literal(settings[name], self.dialect)
                    self._undo.append(f"SET {self._quoted(name)} = {old}")
        else:
            yield

    def _take_whole_file(self) -> None:
        """Jobs that attach or set something for the whole file take turns, until each ends."""
        while not self._has_whole_file:
            if self._cancelled:
                raise WarehouseError("It was cancelled while another job had its turn.")
            self._has_whole_file = self._whole_file.acquire(timeout=0.1)

    def _quoted(self, name: str) -> str:
        return quote_identifier(name, self.dialect)


ADAPTER = DuckDBWarehouse
