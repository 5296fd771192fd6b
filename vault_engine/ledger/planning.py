"""Opens the planner on the state in the ledger, to look at it or to change it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import select

from vault_engine.catalog.catalog import Catalog
from vault_engine.common.clock import Clock
from vault_engine.common.errors import Refusal
from vault_engine.ledger import leases
from vault_engine.ledger.database import Ledger, Transaction
from vault_engine.ledger.renames import as_if_renamed, find_renames, rename_jobs
from vault_engine.ledger.state_store import StateStore
from vault_engine.ledger.tables import core as tables
from vault_engine.planner.arrivals import Landing
from vault_engine.planner.beginning import begin
from vault_engine.planner.history import moves
from vault_engine.planner.job_actions import fail_lost_work
from vault_engine.planner.opening import open_due
from vault_engine.planner.planner import Planner
from vault_engine.planner.renames.plan import Renames
from vault_engine.planner.reruns import Beginning
from vault_engine.planner.scope import Scope
from vault_engine.planner.selection import Selection
from vault_engine.planner.staleness import notice_files
from vault_engine.planner.state import FOREVER, Changes
from vault_engine.planner.view import View

FREE_SCAN_SECONDS = 0.02
SCAN_SHARE = 0.01
"""Beyond that, the part of its time that a lasting session may spend on files already loaded."""
CLOSED_RUNS_KEPT = 200


@dataclass(frozen=True)
class Planning:
    """All that it takes to consult the planner. It cannot reach the warehouse."""

    ledger: Ledger
    catalog: Callable[[], Catalog]
    """Gives the current catalog, which a long-lived process may have read again."""
    clock: Clock
    landing: Callable[[bool], Landing]
    """Told whether a person vouches for the files that are already there."""
    on_saved: Callable[[Transaction, View, Changes], None]
    """Called inside each transaction that changes the planner's state."""
    follows_renames: bool = True
    """False if each catalog is only a part of the project, so that an absent job has not gone."""

    def session(
        self, *, attended: bool = True, leave_closed: str | None = None, scans_files: bool = True
    ) -> "PlanningSession":
        """`leave_closed` names a batch whose due dates the caller will open itself.

        Without `scans_files`, a file that was sent again counts once someone else has noticed it.
        """
        return PlanningSession(self, attended, leave_closed, scans_files)

    @contextmanager
    def look(self, selection: Selection | None = None) -> Iterator[Planner]:
        """A planner over the state as it stands, or as a run of `selection` would begin.

        Nothing is saved.
        """
        session = self.session(attended=selection is None or selection.attended)
        with session.reading() as (_, view):
            if selection is not None:
                begin(view, selection, session.unopened, request=False)
            session.planner.advance()
            yield session.planner

    @contextmanager
    def rehearsal(self, selection: Selection) -> Iterator[tuple[Planner, Beginning]]:
        """Like `look`, but also starts the request that `qvault run` would."""
        session = self.session(attended=selection.attended)
        with session.reading() as (_, view):
            beginning = begin(view, selection, session.unopened)
            yield session.planner, beginning

    @contextmanager
    def change(self, *, leave_closed: str | None = None) -> Iterator[View]:
        """All that is done to the view is saved on leaving; after an exception, none of it."""
        session = self.session(attended=False, leave_closed=leave_closed)
        with session.writing(catch_up=True) as (_, view):
            yield view
        if session.saved:
            self.ledger.ring()


class PlanningSession:
    """Keeps one planner in step with the ledger across transactions.

    Its view and planner may be used only inside `writing` or `reading`. Threads that share a
    session hold its `turn` around each transaction, and until they have read `saved`.
    """

    def __init__(
        self, planning: Planning, attended: bool, leave_closed: str | None, scans_files: bool
    ) -> None:
        self._planning = planning
        self._leave_closed = leave_closed
        self._scan_at = -FOREVER if scans_files else FOREVER
        self._store = StateStore()
        self._landing = planning.landing(attended)
        self._scope = Scope(attended=attended)
        self._planner: Planner | None = None
        self._catalog = planning.catalog()
        self.view: View
        self.turn = threading.RLock()
        self.saved = Changes()
        self._closed_when_loaded = 0
        self.unopened: dict[str, str] = {}
        self.has_work_to_move = False

    @property
    def planner(self) -> Planner:
        if self._planner is None:
            self._planner = Planner(self.view)
        return self._planner

    @property
    def is_loaded(self) -> bool:
        return self._store.revision >= 0

    def shed_closed_runs(self) -> None:
        """A lasting session gathers every batch run that it has seen, until it is loaded again."""
        runs = self.view.state.known_runs() if self.is_loaded else []
        if sum(not run.active for run in runs) > self._closed_when_loaded + CLOSED_RUNS_KEPT:
            self._store.revision = -1

    @contextmanager
    def writing(self, *, catch_up: bool = False) -> Iterator[tuple[Transaction, View]]:
        """Holds the ledger's lock. All that is done to the view is saved; on an error, none.

        `catch_up` first opens what has fallen due, and notices dead workers and changed files.
        """
        try:
            with self._planning.ledger.write() as connection:
                self._refresh(connection, lock=True, catch_up=catch_up)
                yield connection, self.view
                self.planner.advance()
                self.saved = self._store.save(self.view.state)
                if self.saved:
                    self._planning.on_saved(connection, self.view, self.saved)
        except BaseException:
            self._store.revision = -1
            raise
        self._scope = self.view.scope

    @contextmanager
    def reading(self, *, with_attempts: bool = True) -> Iterator[tuple[Transaction, View]]:
        """The state as a run would find it now. Nothing that is done to the view is saved.

        Whoever reads only the view can do without attempts following the jobs that have moved.
        """
        try:
            with self._planning.ledger.read() as connection:
                renames = self._find_renames(connection, self._planning.catalog())
                self.has_work_to_move = bool(renames and renames.moves_work)
                if not self.has_work_to_move:
                    self._refresh(connection, lock=False, catch_up=True, renames=renames)
                    yield connection, self.view
                    return
            # Work that has yet to follow its jobs does so for this look alone.
            ledger, catalog = self._planning.ledger, self._planning.catalog()
            with as_if_renamed(ledger, catalog, with_attempts=with_attempts) as connection:
                self._refresh(connection, lock=False, catch_up=True)
                yield connection, self.view
        finally:
            self._store.revision = -1

    def fail_lost_work(self, connection: Transaction, sparing: str = "") -> None:
        board = self.view.board
        owners = {board.cell(job, run).owner for job, runs in board.running.items() for run in runs}
        movers = moves.movers(self.view)
        if (owners | movers) - {sparing}:
            timeout = self.view.catalog.project.settings.heartbeat_timeout
            living = leases.living_owners(connection, self.view.now, timeout) | {sparing}
            fail_lost_work(self.view, living.__contains__)
            moves.release_tables(self.view, movers - living)

    def stale_dates(self) -> list[tuple[str, str]]:
        runs = tables.runs
        query = select(runs.c.batch, runs.c.business_date).where(
            runs.c.stale > 0, runs.c.business_date.is_not(None), runs.c.status != "ABORTED"
        )
        with self._planning.ledger.read() as connection:
            return sorted({(batch, day) for batch, day in connection.execute(query)})

    def _refresh(
        self, connection: Transaction, *, lock: bool, catch_up: bool, renames: Renames | None = None
    ) -> None:
        catalog = self._planning.catalog() if catch_up else self._catalog
        if self._store.attach(connection, lock=lock) or catalog is not self._catalog:
            self._catalog = catalog
            if lock and self._follow_renames(connection, catch_up=catch_up):
                self._store.attach(connection, lock=lock)
            state = self._store.load(catalog)
            for (kind, name), value in renames.controls.items() if renames else ():
                state.set_control(kind, name, value)
            self.view = View(catalog, state, self._landing, self._planning.clock())
            self.view.scope, self._planner = self._scope, None
            self._closed_when_loaded = sum(not r.active for r in self.view.state.known_runs())
        self.view.now = self._planning.clock()
        if catch_up:
            self.fail_lost_work(connection)
            self.unopened = open_due(self.view, self._leave_closed)
            self._scan_loaded_files()
            if self._planner:
                self._planner.look_outside()

    def _find_renames(self, connection: Transaction, catalog: Catalog) -> Renames | None:
        return find_renames(connection, catalog) if self._planning.follows_renames else None

    def _follow_renames(self, connection: Transaction, *, catch_up: bool) -> bool:
        """In the middle of a run, it matters only if another process has moved the run's work."""
        renames = self._find_renames(connection, self._catalog)
        if renames is None or not (catch_up or renames.moves_work):
            return False
        timeout = self._catalog.project.settings.heartbeat_timeout
        if renames.moves_work and leases.running_jobs(connection, self._planning.clock(), timeout):
            raise Refusal(
                "Jobs, batches or contexts have been renamed or moved since the run that is going "
                "on began.",
                "Let it end, and try again.",
            )
        rename_jobs(connection, self._catalog)
        return True

    def _scan_loaded_files(self) -> None:
        if time.monotonic() < self._scan_at:
            return
        began = time.thread_time()
        changed = list(self._store.changed_watches(self._landing.stamp))
        cost = time.thread_time() - began
        self._scan_at = time.monotonic() + (cost - FREE_SCAN_SECONDS) / SCAN_SHARE
        notice_files(self.view, changed)
