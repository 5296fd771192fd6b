"""Everything that a rule looks at."""

from collections.abc import Container, Mapping
from functools import lru_cache

from vault_engine.catalog.catalog import Catalog
from vault_engine.catalog.jobs import digest
from vault_engine.catalog.model import Batch, Job, Link, Switches
from vault_engine.planner.arrivals import (
    Landing,
    Sighting,
    brings_news,
    placeholder_values,
    watch_of,
)
from vault_engine.planner.board import Board
from vault_engine.planner.coverage import Coverage
from vault_engine.planner.scope import Scope
from vault_engine.planner.shapes import Shapes
from vault_engine.planner.state import BatchRun, Control, Files
from vault_engine.planner.ties import TiesByJob
from vault_engine.planner.working_state import State

FLAG = "flag"
ENTITY = "entity"


class View:
    def __init__(self, catalog: Catalog, state: State, landing: Landing, now: float) -> None:
        self.state, self._unswitched = state, catalog
        self._apply_switches()
        self.landing = landing
        self.now = now
        self.scope = Scope()
        self.is_rehearsal = False
        """Nothing will really run or be saved, so work needs no SQL, and a replay no way back."""
        self.board = Board(self.catalog, state)
        self.forget_shapes()
        self.coverage = Coverage(self.board)
        self._orphans: dict[int, dict[str, set[str]]] = {}
        self._values: dict[int, dict[str, object]] = {}

    def _apply_switches(self) -> None:
        controls = self.state.controls
        switches = Switches(
            controls(Control.JOB_SWITCH),
            controls(Control.STATEMENT_SWITCH),
            frozenset(controls(Control.STREAM)),
        )
        self.catalog = self._unswitched.switched(switches)
        self.jobs = self.catalog.jobs

    def note_streams(self, answers: Mapping[str, bool]) -> None:
        """Remember which names the warehouse has said are streams, and which are not."""
        known = self.state.controls(Control.STREAM)
        if changed := [name for name, is_stream in answers.items() if is_stream != (name in known)]:
            for name in changed:
                self.state.set_control(Control.STREAM, name, answers[name] or None)
            self._apply_switches()
            self.forget_shapes()

    def forget_shapes(self) -> None:
        """After a run has shown a table to be kept otherwise than its jobs' SQL suggests."""
        strays, outside = map(self.state.controls, (Control.STRAY_ROWS, Control.NOT_A_TABLE))
        unreached = self.state.controls(Control.OUT_OF_REACH)
        self.shapes, self.ties = _shapes(
            self.catalog, *map(frozenset, (strays, outside, unreached))
        )

    @property
    def too_large(self) -> Container[str]:
        """The tables that got no checkpoint the last time, because of `history_max_rows`."""
        return self.state.controls(Control.TOO_LARGE)

    @property
    def last_attempt_without_history(self) -> int:
        return int(self.state.controls(Control.WITHOUT_HISTORY).get("", 0))

    def batch(self, run: BatchRun) -> Batch:
        return self.catalog.batches[run.batch]

    def on_request(self, batch: Batch) -> bool:
        """It has no calendar and handles no event."""
        return batch.calendar is None and batch.event is None

    def values(self, run: BatchRun) -> dict[str, object]:
        if run.batch_id not in self._values:
            self._values[run.batch_id] = placeholder_values(self.catalog, run)
        return self._values[run.batch_id]

    def sight(self, job: Job, run: BatchRun) -> Sighting:
        return self.landing.sight(job, self.values(run))

    def files(self, job: Job, run: BatchRun) -> Files:
        watch = watch_of(self.state, job, run)
        return self.landing.digests(self.sight(job, run).stats, watch.files if watch else {})

    def already_loaded(self, job: Job, run: BatchRun) -> bool:
        """The table holds this very file, from an earlier date or before it was archived."""
        watch = watch_of(self.state, job, run) if self.shapes.is_timeless(job) else None
        if watch is None or watch.fingerprint != job.fingerprint or self.batch(run).event:
            return False
        return not self.has_new_files(job, run)

    def has_new_files(self, job: Job, run: BatchRun) -> bool:
        """Files that cannot be listed may be new, so the load must run and say why."""
        watch, sighting = watch_of(self.state, job, run), self.sight(job, run)
        known = watch.files if watch else {}
        return bool(sighting.fault) or brings_news(
            self.landing.digests(sighting.stats, known), known
        )

    def file_is_to_come(self, job: Job, run: BatchRun) -> bool:
        """A job that it waits for, and that may write its file, has yet to run for the date."""
        parents = {edge.parent for edge in self.catalog.graph.parents[job.name]}
        return any(
            writer.name in parents
            and writer.batch == run.batch
            and self.board.cell(writer.name, run).owed
            for handover in self.shapes.taken_by(job)
            for writer in handover.writers
        )

    def has_new_handover(self, job: Job, run: BatchRun) -> bool:
        """Without a calendar: a job that it is `after`, or whose file it reads, has run since."""
        attempt = self.board.cell(job.name, run).attempt
        return not job.load and any(
            self.board.head(parent, context).attempt > attempt
            for edge in self.catalog.graph.parents[job.name]
            if edge.link in (Link.AFTER, Link.FILE)
            for parent in [self.jobs[edge.parent]]
            for context in self.coverage.contexts(run, self.catalog.batches[parent.batch])
        )

    def unfinished_twin(self, job: Job, run: BatchRun) -> str | None:
        """A job that has left the project after committing some of this one's statements."""
        if run.id not in self._orphans:
            cells = self.state.cells(run).items()
            self._orphans[run.id] = {
                name: self.state.archive.committed(name, cell.execution)
                for name, cell in cells
                if cell.execution and name not in self.jobs
            }
        for name, keys in self._orphans[run.id].items():
            if any(statement.fingerprint in keys for statement in job.statements):
                return name
        return None

    def source_version(self, table: str, run: BatchRun) -> int:
        if table in self.catalog.entities:
            return self.state.signal(ENTITY, table, run.business_date)
        written = self.shapes.table(table)
        if self.coverage.aligned(run, written.batch):
            runs = self.coverage.overlapping(run, written.batch)
            versions = (self.board.cell(w.name, r).version for w in written.writers for r in runs)
        else:
            contexts = self.coverage.contexts(run, written.batch)
            versions = (self.board.head(w, c).version for w in written.writers for c in contexts)
        return max(versions, default=0)

    def inputs(self, job: Job, run: BatchRun) -> dict[str, int | str]:
        inputs: dict[str, int | str] = {
            table: self.source_version(table, run) for table in self.shapes.tracked(job)
        }
        for flag in job.settings.flags if run.business_date is None else ():
            inputs[f"{FLAG}:{flag}"] = self.state.signal(FLAG, flag, None)
        return inputs

    def attempt_key(self, job: Job, run: BatchRun) -> str:
        """Changes when a failed job deserves another try: other SQL, checks, switches or data."""
        files = sorted(self.sight(job, run).stats.items()) if job.load else None
        inputs = sorted(self.inputs(job, run).items())
        return digest(definition_key(job), inputs, files, *job.settings.checks)


@lru_cache(maxsize=2)
def _shapes(catalog: Catalog, *tables: frozenset[str]) -> tuple[Shapes, TiesByJob]:
    """A server makes many views of one catalog, and each would work out the same shapes."""
    shapes = Shapes(catalog, *tables)
    return shapes, TiesByJob(shapes)


def definition_key(job: Job) -> tuple[str, list[int]]:
    return job.fingerprint, [s.number for s in job.statements if not s.enabled]
