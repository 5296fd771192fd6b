"""PostgreSQL as the warehouse: a connection for each job."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any

from vault_engine.sql.dialects.postgres import POSTGRES

from vault_engine.common import postgres  # isort: skip  # First, as it explains a missing driver.

import psycopg
from psycopg.pq import TransactionStatus

from vault_engine.catalog.project import Project
from vault_engine.sql.literals import literal
from vault_engine.sql.model import Kind, Statement
from vault_engine.sql.names import quote_identifier, quote_schema, quote_table
from vault_engine.warehouse.base import (
    Counts,
    LeaseLost,
    NeedsOwnTransaction,
    OutcomeUnknown,
    Purpose,
    Session,
    Waiting,
    Warehouse,
    WarehouseError,
)
from vault_engine.warehouse.postgres.counts import Outcome, run_counted
from vault_engine.warehouse.postgres.indexes import invalid_index_sql
from vault_engine.warehouse.shared import FENCE_DAYS, SharedWarehouse, with_retries

if TYPE_CHECKING:
    import pyarrow

    from vault_engine.loads.request import LoadRequest
    from vault_engine.warehouse.checkpoints import CheckpointStore

MOST_ROWS_COUNTED = 2_000_000
_IMPATIENT = "BEGIN; SET LOCAL lock_timeout = 50; SET LOCAL statement_timeout = 500"

CANCEL_EVERY_SECONDS = 0.5

_SHUT_OUT = "QV001"
_NOT_IN_A_TRANSACTION = ("25001", "2D000")
# Without this, a dead client's query runs on to its end. Servers on Windows lack the setting.
_WATCH_CLIENT = """DO $$ BEGIN SET client_connection_check_interval = 500;
EXCEPTION WHEN invalid_parameter_value THEN NULL; END $$"""


def _text(value: str) -> str:
    return literal(value, POSTGRES)


class PostgresWarehouse(SharedWarehouse):
    column_types = {"DOUBLE": "DOUBLE PRECISION"}
    indexes = {
        **dict.fromkeys(("statement_log", "fences"), "execution"),
        **dict.fromkeys(("loaded_files", "checkpoints", "checkpoint_files"), "target"),
    }

    def __init__(self, project: Project) -> None:
        self.settings = own = project.settings.warehouse
        timeout = project.settings.heartbeat_timeout
        self.server = postgres.Server(
            "warehouse", own.url or "", own.password, timeout, own.connect_timeout
        )
        self.connect(Purpose("qvault")).close()

    @classmethod
    def open(cls, project: Project, waiting: Waiting) -> Warehouse:
        return cls(project)

    def connect(self, purpose: Purpose) -> "PostgresSession":
        return PostgresSession(self, purpose)

    def shut_out(self, execution: str, attempt: int) -> None:
        with closing(self.connect(Purpose("qvault"))) as session:
            session.pass_fence(execution, attempt + 1, raises=True, enters=False)

    @contextmanager
    def exclusively(self, name: str) -> Iterator[None]:
        key = postgres.lock_key("qvault", self.settings.control_schema, name)
        with closing(self.connect(Purpose(name))) as session:
            session.query(
                f"SET idle_session_timeout = {postgres.milliseconds(self.server.patience)}; "
                f"SET lock_timeout = 0; SET statement_timeout = 0; SELECT pg_advisory_lock({key})"
            )
            with self.server.kept_alive(session.connection):
                yield


class PostgresSession(Session):
    dialect = POSTGRES

    def __init__(self, warehouse: PostgresWarehouse, purpose: Purpose) -> None:
        self.server = warehouse.server
        self.control_schema = warehouse.settings.control_schema
        self.interrupt: Callable[[], None] | None = None
        """Stops work that this process, rather than the server, is doing for the session."""
        self._warehouse = warehouse
        self._purpose = purpose
        self._cancelled_at = -CANCEL_EVERY_SECONDS
        self._open(again=False)

    @property
    def checkpoints(self) -> "CheckpointStore":
        from vault_engine.warehouse.postgres.checkpoints import PostgresCheckpoints

        return PostgresCheckpoints(self)

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        with self.translated():
            cursor = self._send(sql)
            while cursor.nextset():
                pass
            return cursor.fetchall() if cursor.description else []

    def count_rows(self, tables: Sequence[str]) -> dict[str, int]:
        """A count reads the whole table, so one that is large or locked is passed over."""
        counts = {}
        for table in tables:
            rows = f"FROM {quote_table(table, self.dialect)}"
            try:
                self.begin_as(_IMPATIENT)
                ((plan,),) = self.query(f"EXPLAIN (FORMAT JSON) SELECT {rows}")
                if plan[0]["Plan"]["Plan Rows"] <= MOST_ROWS_COUNTED:
                    counts[table] = self.query(f"SELECT count(*) {rows}")[0][0]
            except OutcomeUnknown:
                raise
            except WarehouseError:
                continue
            finally:
                self.rollback()
        return counts

    def arrow_table(self, query: str) -> "pyarrow.Table":
        from vault_engine.loads.arrow.postgres_copy import copied_table

        self.query("BEGIN READ ONLY; SET LOCAL idle_in_transaction_session_timeout = 0")
        try:
            with self.translated():
                return copied_table(self.connection, query)
        finally:
            self.rollback()

    def run(self, statement: Statement, sql: str) -> Counts:
        self._warehouse.check_lease(self._purpose)
        self._may_have_changed_role |= statement.kind is not Kind.DML
        if statement.verb == "CREATE" and (leftovers := invalid_index_sql(sql)):
            for (index,) in self.query(leftovers):
                self.query(f"DROP INDEX {index}")
        return run_counted(self._outcomes, statement, sql)

    def load(self, request: "LoadRequest") -> Counts:
        from vault_engine.warehouse.postgres.load import load_into_postgres

        try:
            return load_into_postgres(self, request)
        finally:
            self.interrupt = None

    def begin(self) -> None:
        self.begin_as("BEGIN")

    def begin_as(self, sql: str) -> None:
        """It travels with the next statement."""
        self._unsent_begin = f"{sql}\n; "

    def commit(self, *last: str) -> None:
        self._warehouse.check_lease(self._purpose)
        # The log is written with the rights of the user who signed in.
        first = "SET LOCAL role TO DEFAULT" if self._may_have_changed_role else "SELECT"
        self.query("; ".join([first, *last, "COMMIT"]))

    def rollback(self) -> None:
        self._unsent_begin = ""
        status = self.connection.info.transaction_status
        with suppress(WarehouseError):
            if status is TransactionStatus.ACTIVE:
                self.reconnect()  # A job's COPY FROM STDIN is still waiting for its rows.
            elif status is not TransactionStatus.IDLE:
                self.query("ROLLBACK")

    def reconnect(self) -> None:
        self.connection.close()
        with_retries(lambda: self._open(again=True))

    def cancel(self) -> None:
        if interrupt := self.interrupt:
            interrupt()
        if time.monotonic() - self._cancelled_at >= CANCEL_EVERY_SECONDS:
            with suppress(psycopg.Error):
                self.connection.cancel_safe(timeout=2)
            self._cancelled_at = time.monotonic()

    def close(self) -> None:
        self.connection.close()

    def control_table(self, name: str) -> str:
        return f'"{self.control_schema}".{name}'

    def create_schema_for(self, table: str) -> None:
        """IF NOT EXISTS would need the right to create schemas, and fails in a race."""
        schema = quote_schema(table, self.dialect)
        self.query(
            "DO "
            + _text(
                f"BEGIN IF to_regnamespace({_text(schema)}) IS NULL THEN CREATE SCHEMA {schema}; "
                "END IF; EXCEPTION WHEN duplicate_schema OR unique_violation THEN NULL; END"
            )
        )

    def pass_fence(
        self, execution: str, attempt: int, *, raises: bool, enters: bool, evicts: bool = False
    ) -> None:
        """Raise the fence of an execution to `attempt`, enter behind it, or both.

        It is one request, so that a client that freezes cannot hold the gate. Each session that
        has entered holds a shared lock, by which a later attempt finds it and ends it.
        """
        fences, name = self.control_table("fences"), _text(execution)
        gate = postgres.lock_key("qvault gate", self.control_schema, execution)
        inside = postgres.lock_key("qvault session", self.control_schema, execution)
        body = f"""
            DECLARE highest bigint; raised boolean;
            BEGIN
                PERFORM pg_advisory_xact_lock({gate});
                SELECT coalesce(max(attempt), 0) INTO highest
                    FROM {fences} WHERE execution = {name};
                IF {enters} AND highest > {attempt} THEN RAISE SQLSTATE '{_SHUT_OUT}'; END IF;
                raised := {raises} AND highest < {attempt};
                IF raised THEN
                    DELETE FROM {fences} WHERE raised_at < now() - interval '{FENCE_DAYS} days';
                    INSERT INTO {fences} VALUES ({name}, {attempt}, NULL, now() AT TIME ZONE 'UTC');
                END IF;
                IF raised OR {evicts} THEN
                    PERFORM pg_terminate_backend(pid) FROM ({postgres.holders_of(inside)}) AS old;
                    PERFORM pg_advisory_xact_lock({inside});
                END IF;
                IF {enters} THEN PERFORM pg_advisory_lock_shared({inside}); END IF;
            END"""
        self.query(f"BEGIN ISOLATION LEVEL READ COMMITTED; DO {_text(body)}; COMMIT")

    @contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            message = postgres.message_of(error)
            if self.connection.closed:
                raise OutcomeUnknown(f"The connection to PostgreSQL was lost: {message}") from error
            if error.sqlstate == _SHUT_OUT:
                raise LeaseLost from None
            if error.sqlstate in _NOT_IN_A_TRANSACTION:
                raise NeedsOwnTransaction(message) from error
            raise WarehouseError(message) from error

    def _open(self, *, again: bool) -> None:
        purpose = self._purpose
        self._unsent_begin, self._may_have_changed_role = "", False
        name = " ".join(filter(None, ("qvault", purpose.job, purpose.business_date)))
        try:
            self.connection = self.server.connect(name)
        except postgres.Unreachable as error:
            raise WarehouseError(str(error)) from None
        try:
            # Dependencies were read on the footing that a bare name is in this schema.
            schema = quote_identifier(self._warehouse.settings.schema_name, self.dialect)
            self.query(f"SET search_path = {schema}, public; {_WATCH_CLIENT}")
            if purpose.execution:
                self.pass_fence(
                    purpose.execution,
                    purpose.attempt,
                    raises=purpose.resumes,
                    enters=True,
                    evicts=again,
                )
        except BaseException:
            self.connection.close()
            raise

    def _send(self, sql: str) -> "psycopg.Cursor[tuple[Any, ...]]":
        begin, self._unsent_begin = self._unsent_begin, ""
        return self.connection.execute((begin + sql).encode())

    def _outcomes(self, sql: str) -> list[Outcome]:
        with self.translated():
            cursor, outcomes = self._send(sql), []
            while True:
                result = cursor.pgresult
                assert result is not None
                # As text, since a job's query may return values that Python cannot hold.
                columns = range(result.nfields if result.ntuples else 0)
                first_row = tuple(result.get_value(0, column) for column in columns)
                outcomes.append(Outcome(cursor.statusmessage or "", first_row))
                if not cursor.nextset():
                    return outcomes


ADAPTER = PostgresWarehouse
