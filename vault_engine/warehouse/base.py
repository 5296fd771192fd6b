"""What the runner needs from a warehouse. An adapter implements these two classes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from vault_engine.common.errors import JobError
from vault_engine.sql.dialects import Dialect
from vault_engine.sql.literals import literal
from vault_engine.sql.model import Statement
from vault_engine.sql.names import quote_table

if TYPE_CHECKING:
    import pyarrow

    from vault_engine.catalog.project import Project
    from vault_engine.loads.request import LoadRequest
    from vault_engine.warehouse.checkpoints import CheckpointStore


class WarehouseError(JobError):
    """The database's own message."""


class OutcomeUnknown(WarehouseError):
    """The connection broke, so the last statement or commit may have taken effect."""


class NeedsOwnTransaction(WarehouseError):
    """The statement commits by itself, or cannot run in a transaction. It was rolled back."""


class LeaseLost(WarehouseError):
    def __init__(self) -> None:
        super().__init__("Its lease ran out and the job was taken over, so it may commit no more.")


@contextmanager
def explained(what: str, fix: str = "") -> Iterator[None]:
    """Puts the warehouse's own message between what failed and what to do about it."""
    try:
        yield
    except (LeaseLost, OutcomeUnknown):
        raise
    except WarehouseError as error:
        raise WarehouseError(f"{what}: {str(error).strip().rstrip('.')}. {fix}".strip()) from error


@dataclass(frozen=True, slots=True)
class Counts:
    """Rows changed. None means that the number cannot be known."""

    inserted: int | None = None
    updated: int | None = None
    deleted: int | None = None


NO_ROWS = Counts(0, 0, 0)
_COUNTED_AT_ONCE = 25


@dataclass(frozen=True)
class Purpose:
    """Whose session this is, for query tags, warehouse sizes and fencing."""

    job: str
    business_date: str | None = None
    context: str = ""
    execution: str = ""
    """The same for every attempt at one job and date, until it succeeds or is restarted."""
    attempt: int = 0
    """Rises with every attempt in the ledger."""
    resumes: bool = False
    """An earlier attempt at this execution may have left a query or a transaction behind."""
    warehouse_size: str | None = None


@dataclass(frozen=True)
class WarehouseBusy:
    """Why the warehouse cannot be opened yet: another process has its file."""

    holder: str
    file: str

    @property
    def cause(self) -> str:
        return f"{self.holder} has {self.file} open"

    def __str__(self) -> str:
        return f"{self.cause}; waiting for its turn to end."


Waiting = Callable[[WarehouseBusy], None]
"""Told again and again why the warehouse cannot be opened yet. It may raise, to give up."""


class Session(ABC):
    """One connection, used by one job. Every method raises WarehouseError, and only that."""

    dialect: ClassVar[Dialect]
    control_schema = "qvault"
    deletes_from_log: ClassVar[bool] = True
    """False where a DELETE locks the whole table. A statement's RUNNING row then stays."""

    @property
    @abstractmethod
    def checkpoints(self) -> "CheckpointStore":
        """The snapshots of tables. Use it while no transaction is open."""

    @abstractmethod
    def query(self, sql: str) -> list[tuple[Any, ...]]:
        """Run the product's own SQL and return its rows, if any."""

    @abstractmethod
    def arrow_table(self, query: str) -> "pyarrow.Table":
        """The rows of a Python job's query. Use it while no transaction is open."""

    @abstractmethod
    def run(self, statement: Statement, sql: str) -> Counts:
        """Run a user's statement, rendered as `sql`."""

    @abstractmethod
    def load(self, request: "LoadRequest") -> Counts:
        """Load files inside the open transaction."""

    @abstractmethod
    def cancel(self) -> None:
        """Stop the running statement. Called from another thread, perhaps many times."""

    @abstractmethod
    def close(self) -> None:
        """End the connection. An open transaction is rolled back."""

    @abstractmethod
    def control_table(self, name: str) -> str:
        """How to write `qvault.NAME` so that a job's USE cannot redirect it."""

    @abstractmethod
    def create_schema_for(self, table: str) -> None:
        """Create the schema of a canonical table name, unless it exists."""

    def has_control_table(self, name: str) -> bool:
        return bool(
            self.query(
                f"SELECT 1 FROM information_schema.tables WHERE lower(table_name) = '{name}' "
                f"AND lower(table_schema) = '{self.control_schema}' "
                "AND table_catalog = current_database()"
            )
        )

    def count_rows(self, tables: Sequence[str]) -> dict[str, int]:
        """Leaves out those that are not there, or slow to count. No transaction may be open."""
        counts: dict[str, int] = {}
        for start in range(0, len(tables), _COUNTED_AT_ONCE):
            some = tables[start : start + _COUNTED_AT_ONCE]
            each = (f"(SELECT count(*) FROM {quote_table(t, self.dialect)})" for t in some)
            try:
                counts.update(zip(some, self.query(f"SELECT {', '.join(each)}")[0], strict=True))
            except OutcomeUnknown:
                raise
            except WarehouseError:
                for table in some if some[1:] else ():
                    counts |= self.count_rows([table])
        return counts

    def literal(self, value: object) -> str:
        """A value for a control table, written so that no setting of a job changes its meaning."""
        return literal(value, self.dialect)

    def row_literal(self, values: Iterable[object]) -> str:
        """One row, in brackets, that is to be inserted into a control table."""
        return f"({', '.join(map(self.literal, values))})"

    def streams_among(self, names: Collection[str]) -> frozenset[str]:
        """Those of the canonical names that are streams, which reading them uses up."""
        return frozenset()

    def catch_up(self) -> None:  # noqa: B027
        """Make sure that all that others have committed is seen. Session state may be lost."""

    def rows_source(self, rows: Sequence[str]) -> str:
        """What follows `INSERT INTO table` to add these rows, each a list in brackets."""
        return f"VALUES {', '.join(rows)}"

    def bulk_source(
        self, columns: Mapping[str, str], rows: Sequence[Sequence[object]]
    ) -> str | None:
        """A query that gives these rows, where the engine has a faster way than a long VALUES."""
        return None

    def may_have_triggers(self) -> bool:
        """Whether a statement that changes no row may still have set something off."""
        return True

    def shares_commit(self, statement: Statement) -> bool:
        """Whether the statement can commit in one transaction with its log row."""
        return True

    def begin(self) -> None:
        self.query("BEGIN")

    def begin_as(self, sql: str) -> None:
        """Begin with the user's own BEGIN, where that can carry options."""
        self.begin()

    def commit(self, *last: str) -> None:
        """Run the statements in `last`, then commit."""
        for sql in (*last, "COMMIT"):
            self.query(sql)

    def rollback(self) -> None:
        with suppress(WarehouseError):
            self.query("ROLLBACK")

    def record(self, *statements: str) -> None:
        """Commit the product's own statements: together, or at least in their order."""
        self.begin()
        try:
            self.commit(*statements)
        except WarehouseError:
            self.rollback()
            raise

    def reconnect(self) -> None:
        """Connect anew after OutcomeUnknown. Nothing that was sent before can then commit."""
        raise OutcomeUnknown("The warehouse cannot be reached again.")


class Warehouse(ABC):
    """An open warehouse, which hands out sessions. Its module names the class `ADAPTER`."""

    column_types: ClassVar[Mapping[str, str]] = {}
    """This engine's names for the types of the control tables, where they differ."""

    indexes: ClassVar[Mapping[str, str]] = {}
    """The column to index in each control table, where the engine needs that."""

    @classmethod
    def open(cls, project: "Project", waiting: Waiting) -> "Warehouse":
        """Open the warehouse that vault.yaml names. A wrapper around an open one has no way to."""
        raise NotImplementedError

    @classmethod
    def open_resource(cls, resource: Any, project: "Project", waiting: Waiting) -> "Warehouse":
        """Open it through an instance of the dialect's `dagster_resource`, if it names one."""
        raise NotImplementedError

    @classmethod
    def resource_arguments(cls, project: "Project") -> dict[str, Any] | None:
        """Arguments for that resource, if Dagster should make one when it is given none."""
        return None

    @abstractmethod
    def connect(self, purpose: Purpose) -> Session:
        """A new session, which shares no state with any other."""

    @abstractmethod
    def close(self) -> None:
        """Let go of the warehouse, once every session is closed."""

    def end_lost_work(self) -> None:  # noqa: B027
        """Before each job: make sure that no attempt given up for lost can still commit."""

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Let another program open the warehouse, where a run would otherwise keep it out."""
        yield

    @contextmanager
    def exclusively(self, name: str) -> Iterator[None]:
        """Hold a named lock against other runs. Where runs take turns anyway, none is needed."""
        yield

    def sole_session(self, name: str) -> AbstractContextManager[Session]:
        """A session for a transaction that runs take turns at, so a lost run must not keep it."""
        return self.session(Purpose("qvault"))

    @contextmanager
    def session(self, purpose: Purpose) -> Iterator[Session]:
        session = self.connect(purpose)
        try:
            yield session
        finally:
            session.close()
