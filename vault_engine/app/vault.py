"""An open project in one environment. It holds the catalog, the ledger and the hooks."""

import threading
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self
from uuid import uuid4

from vault_engine.app.definitions import definitions_stamp, has_live_tables, load_catalog, refresh
from vault_engine.app.steering import Steering
from vault_engine.catalog.catalog import Catalog
from vault_engine.catalog.project import Project, read_project
from vault_engine.common.clock import Clock
from vault_engine.ledger.database import Ledger, Transaction
from vault_engine.ledger.planning import Planning
from vault_engine.ledger.renames import pending_renames, rename_jobs
from vault_engine.loads.remote.landing import ProjectLanding
from vault_engine.loads.remote.listings import RemoteListings
from vault_engine.planner.selection import Selection
from vault_engine.planner.state import Changes
from vault_engine.planner.view import View
from vault_engine.runner.cancellation import Cancellation
from vault_engine.runner.events import Listener
from vault_engine.runner.hooks import Hook
from vault_engine.runner.report import RunReport
from vault_engine.warehouse.base import Warehouse
from vault_engine.warehouse.opening import Opener, open_warehouse

if TYPE_CHECKING:
    from vault_engine.runner.run import AroundPlan
    from vault_engine.runner.standby import Standby


class Vault:
    """Safe to share between threads. Close it when done."""

    def __init__(
        self,
        folder: Path | str = ".",
        environment: str | None = None,
        clock: Clock = time.time,
        *,
        served: bool = False,
    ) -> None:
        """`served` is for a server, which moves messages and judges deadlines outside runs."""
        self.served = served
        self.project: Project = read_project(folder, environment)
        self.clock = clock
        self.listings = RemoteListings(self.project.root, lambda: self.catalog)
        self._catalog: Catalog | None = None
        self.earlier: Catalog | None = None
        """A reading from before an edit, which makes the next one quicker."""
        self._stamp: int | None = None
        self._loading = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if "ledger" in vars(self):
            self.ledger.close()

    @property
    def catalog(self) -> Catalog:
        """Raises ProjectError, with every problem, if the project is broken."""
        if (catalog := self._catalog) is not None:
            return catalog
        with self._loading:
            if (catalog := self._catalog) is None:
                stamp, catalog = self._rows_stamp(), load_catalog(self.project, self.earlier)
                if catalog.problems and has_live_tables(self.project):
                    # The rows may have been mended since the snapshot.
                    refresh(self.project)
                    stamp, catalog = self._rows_stamp(), load_catalog(self.project)
                self._adopt(catalog, stamp)
        return catalog

    @property
    def has_catalog(self) -> bool:
        """Whether the project has been read, and was sound."""
        return self._catalog is not None

    def reload(self) -> None:
        """Read the project's files again."""
        self.project = read_project(self.project.root, self.project.environment)
        self.earlier, self._catalog = self._catalog, None
        self._forget_hooks()

    def refresh(self) -> str | None:
        """Read the job tables afresh. Returns a notice if the warehouse could not be had now."""
        notice = refresh(self.project)
        if self._rows_stamp() != self._stamp:
            self._catalog = None
        return notice

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.project)

    @cached_property
    def hooks(self) -> list[Hook]:
        from vault_engine.app.hooks import hooks_for

        return hooks_for(self)

    @property
    def planning(self) -> Planning:
        return Planning(
            self.ledger,
            lambda: self.catalog,
            self.clock,
            lambda trusting: ProjectLanding(self.project.root, self.listings, trusting=trusting),
            self._saved,
        )

    @property
    def steering(self) -> Steering:
        return Steering(self.planning)

    def _saved(self, transaction: Transaction, view: View, changes: Changes) -> None:
        for hook in self.hooks:
            hook.saved(transaction, view, changes)

    def run(
        self,
        selection: Selection | None = None,
        *,
        workers: int | None = None,
        listener: Listener = lambda event: None,
        stop: Cancellation | None = None,
        opener: Opener = open_warehouse,
        owner: str | None = None,
        instead: Callable[[View], None] | None = None,
        standby: "Standby | None" = None,
        around_plan: "AroundPlan | None" = None,
    ) -> RunReport:
        """Run what is due. Raises Refusal or ProjectError before anything has run.

        Cancelling `stop`, from any thread or a signal handler, ends it in good order.
        `owner` names the run in the ledger's attempts, and must be unique.
        `instead` is for the commands in `app.going_back`, `standby` for `app.resident`, and
        `around_plan` for run requests.
        """
        from vault_engine.app import running
        from vault_engine.runner.run import RunOptions

        options = RunOptions(
            selection or Selection(),
            workers or self.project.settings.workers,
            listener,
            stop or Cancellation(),
            owner or uuid4().hex,
            instead,
            standby,
            around_plan=around_plan,
        )
        return running.run(self, options, opener)

    def read_job_tables(self, warehouse: Warehouse, listener: Listener, stop: Cancellation) -> None:
        """Raises JobError if a setup file that had to run first fails."""
        from vault_engine.job_tables.gathering import catalog_with_rows
        from vault_engine.job_tables.run_start import read_for_run

        snapshot = read_for_run(self.project, self.ledger, self.clock, warehouse, listener, stop)
        if (stamp := self._rows_stamp()) != self._stamp or self._catalog is None:
            self._adopt(catalog_with_rows(self.project, snapshot), stamp)

    def _rows_stamp(self) -> int | None:
        return definitions_stamp(self.project) if self.project.settings.vault else None

    def _adopt(self, catalog: Catalog, stamp: int | None) -> None:
        catalog.require_valid()
        if any(job.settings.renamed_from for job in catalog.jobs.values()):
            with self.ledger.read() as connection:
                pending = pending_renames(connection, catalog)
            if pending:
                with self.ledger.write() as connection:
                    rename_jobs(connection, catalog)
        self._catalog, self._stamp, self.earlier = catalog, stamp, None
        if self.project.settings.vault:
            self._forget_hooks()

    def _forget_hooks(self) -> None:
        """Which hooks a project needs depends on its definitions."""
        vars(self).pop("hooks", None)
