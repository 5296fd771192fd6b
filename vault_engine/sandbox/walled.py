"""The warehouse that the runner is given in a sandbox. All SQL passes the scratch's walls."""

from dataclasses import replace
from typing import Any, NamedTuple, cast

from vault_engine.sql.model import Statement
from vault_engine.warehouse.base import (
    NO_ROWS,
    Counts,
    NeedsOwnTransaction,
    OutcomeUnknown,
    Purpose,
    Session,
    Warehouse,
    WarehouseError,
)
from vault_engine.warehouse.sandbox import OutOfBounds, Scratch


class Stumble(NamedTuple):
    """A statement that failed, and was passed over."""

    job: str
    statement: Statement
    error: WarehouseError


class WalledWarehouse(Warehouse):
    def __init__(self, scratch: Scratch) -> None:
        self.scratch = scratch
        self.stumbles: list[Stumble] | None = None
        """While this is a list, a statement that fails is added to it, and its job goes on."""

    def connect(self, purpose: Purpose) -> Session:
        # Nobody else has this warehouse, so there is no earlier attempt to fence out.
        inner = self.scratch.warehouse.connect(replace(purpose, execution="", resumes=False))
        if self.stumbles is None:
            return cast(Session, _WalledSession(self.scratch, inner))
        return cast(Session, _LenientSession(self.scratch, inner, purpose.job, self.stumbles))

    def close(self) -> None:
        """The scratch closes its own connections."""


class _WalledSession:
    """Stands for a `Session`, and passes on whatever it does not define."""

    def __init__(self, scratch: Scratch, inner: Session) -> None:
        self._scratch, self._inner = scratch, inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        confined = self._scratch.confined(sql, self._inner)
        return [] if confined is None else self._inner.query(confined)

    def arrow_table(self, query: str) -> Any:
        return self._inner.arrow_table(self._scratch.confined(query, self._inner) or "SELECT 1")

    def run(self, statement: Statement, sql: str) -> Counts:
        confined = self._scratch.confined(sql, self._inner)
        try:
            return NO_ROWS if confined is None else self._inner.run(statement, confined)
        except WarehouseError as error:
            if self._scratch.hit_wall(error):
                raise OutOfBounds(str(error)) from error
            raise


class _LenientSession(_WalledSession):
    """Notes each statement that fails, and reports it as done. It keeps no statement log."""

    def __init__(self, scratch: Scratch, inner: Session, job: str, stumbles: list[Stumble]) -> None:
        super().__init__(scratch, inner)
        self._job, self._stumbles = job, stumbles
        self._uncommitted: list[tuple[Statement, str]] | None = None
        self._log = f"INSERT INTO {inner.control_table('statement_log')} "

    def begin(self) -> None:
        self._inner.begin()
        self._uncommitted = []

    def begin_as(self, sql: str) -> None:
        self.begin()

    def commit(self, *last: str) -> None:
        self._uncommitted = None
        self._inner.commit(*(sql for sql in last if not sql.startswith(self._log)))

    def rollback(self) -> None:
        self._uncommitted = None
        self._inner.rollback()

    def run(self, statement: Statement, sql: str) -> Counts:
        try:
            counts = super().run(statement, sql)
        except (NeedsOwnTransaction, OutcomeUnknown):
            raise
        except WarehouseError as error:
            self._stumbles.append(Stumble(self._job, statement, error))
            self._begin_again()
            return NO_ROWS
        if self._uncommitted is not None:
            self._uncommitted.append((statement, sql))
        return counts

    def _begin_again(self) -> None:
        """A failure ends the whole transaction, with the tables that later statements need."""
        if self._uncommitted is not None and self._inner.dialect.rolls_back_ddl:
            self._inner.rollback()
            self._inner.begin()
            for statement, sql in self._uncommitted:
                super().run(statement, sql)
