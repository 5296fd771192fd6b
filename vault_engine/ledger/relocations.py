"""Takes the work of jobs that have moved to another batch, or been split, to their new cells."""

from collections import defaultdict
from dataclasses import asdict
from typing import Any

from sqlalchemy import bindparam, delete, select, update

from vault_engine.catalog.calendars import Period
from vault_engine.catalog.catalog import Catalog
from vault_engine.catalog.model import Job
from vault_engine.common.errors import Problem, ProjectError
from vault_engine.ledger.database import Transaction
from vault_engine.ledger.state_store import cell_of, read_batch_runs, read_controls, write_controls
from vault_engine.ledger.tables import core as t
from vault_engine.ledger.tables.history import checkpoints
from vault_engine.ledger.writes import upsert
from vault_engine.planner.board import ABSENT, UNTOUCHED, Covered
from vault_engine.planner.opening import NO_CALENDAR
from vault_engine.planner.renames.batches import same_period
from vault_engine.planner.renames.plan import Relocation
from vault_engine.planner.state import FOREVER, BatchRun, BatchStatus, Cell, Control, Head


def share_dates(db: Transaction, job: Job, source: str, revision: int) -> None:
    """The job has done what `source` has finished. What that has only begun is not shared."""
    for table in (t.cells, t.heads, t.watches):
        rows = db.execute(select(table).filter_by(job=source)).all()
        if table is t.cells:
            rows = [row for row in rows if not cell_of(row).execution]
        db.execute(delete(table).filter_by(job=job.name))
        upsert(db, table, [{**r._mapping, "job": job.name, "revision": revision} for r in rows])
    shared = select(t.cells.c.run_id).filter_by(job=job.name)
    own = checkpoints.c.table.in_(job.targets) & checkpoints.c.run_id.in_(shared)
    db.execute(update(checkpoints).where(own).filter_by(job=source).values(job=job.name))


def relocate(
    db: Transaction, catalog: Catalog, relocation: Relocation, revision: int, *, with_attempts: bool
) -> None:
    mover = _Mover(db, catalog, relocation, revision)
    mover.move()
    if with_attempts:
        mover.move_attempts()


class _Mover:
    """A cell goes to the destination's batch run for the same period and context, if it has one.

    For the others, the job keeps a note of the time that its work covers.
    """

    def __init__(self, db: Transaction, catalog: Catalog, plan: Relocation, revision: int) -> None:
        self.db, self.catalog, self.plan, self.revision = db, catalog, plan, revision
        self.batch = catalog.batches[plan.destination]
        self.there = {(run.end, run.context): run for run in self._runs(plan.destination)}
        self.is_new = not self.there
        self.places: dict[int, BatchRun] = {}
        """By the id of a source's run: the one that its cells have gone to."""
        self.came_from: dict[int, float] = {}
        """By the id of the latter: the former's date, which may be in another time zone."""

    def move(self) -> None:
        db, plan = self.db, self.plan
        of_jobs = t.heads.c.job.in_(plan.jobs)
        heads = db.execute(select(t.heads).where(of_jobs).filter_by(batch=plan.source)).all()
        reached = {(head.job, head.context): head for head in heads}
        runs = [
            run
            for run in self._runs(plan.source)
            if any((j, run.context) in reached for j in plan.jobs)
        ]
        if self.batch.event or any(run.business_date is None and run.at for run in runs):
            return  # An event's work belongs to that event.
        left: dict[str, list[tuple[BatchRun, Cell]]] = defaultdict(list)
        for run in runs:
            if period := self._period_for(run):
                self._transfer(run, period)
                continue
            query = select(t.cells).filter_by(run_id=run.id).where(t.cells.c.job.in_(plan.jobs))
            rows = {row.job: row for row in db.execute(query)}
            for job in plan.jobs:
                default = ABSENT if run.closed_once else UNTOUCHED
                left[job].append((run, cell_of(rows[job]) if job in rows else default))
        db.execute(delete(t.heads).where(of_jobs))
        for job in plan.jobs:
            self._place_heads(self.catalog.jobs[job], [h for h in heads if h.job == job], left[job])
        self._welcome_new_jobs()
        if plan.source not in self.catalog.batches:
            db.execute(update(t.runs).filter_by(batch=plan.source).values(active=False, stale=0))

    def move_attempts(self) -> None:
        own = select(t.attempts.c.id, t.attempts.c.run_id).where(
            t.attempts.c.job.in_(self.plan.jobs)
        )
        moved = [
            {"number": number, "run_id": to.id, "batch": to.batch, "context": to.context}
            for number, run_id in self.db.execute(own)
            if (to := self.places.get(run_id))
        ]
        if moved:
            self.db.execute(update(t.attempts).filter_by(id=bindparam("number")), moved)

    def _runs(self, batch: str) -> list[BatchRun]:
        runs = read_batch_runs(self.db, t.runs.c.batch == batch)
        return sorted(runs, key=lambda run: (run.end, run.id))

    def _period_for(self, run: BatchRun) -> Period | None:
        if run.context not in self.plan.contexts:
            return None
        if run.business_date is None and self.batch.calendar is None:
            return NO_CALENDAR
        period = same_period(run, self.batch)
        there = period and self.there.get((period.end, self.plan.contexts[run.context]))
        return None if there and there.business_date != run.business_date else period

    def _place(self, period: Period, context: str, like: BatchRun) -> BatchRun:
        """The destination's batch run, which the planner is to look at again."""
        if (period.end, context) not in self.there:
            counters = self.db.scalar(select(t.revision.c.counters))
            number = counters["run"] + 1
            self.db.execute(update(t.revision).values(counters=counters | {"run": number}))
            names = {stage.name for stage in self.batch.stages}
            is_done = like.status in (BatchStatus.SUCCESS, BatchStatus.WARNING)
            self.there[period.end, context] = BatchRun(
                number,
                self.batch.name,
                period.key or None,
                context,
                period.at,
                period.start,
                period.end,
                period.due or like.due,
                batch_id=number,
                opened_at=like.opened_at,
                closed_once=like.closed_once and bool(period.key),
                status=like.status if is_done else BatchStatus.OPEN,
                started_at=like.started_at,
                ended_at=like.ended_at if is_done else None,
                stopped={stage: how for stage, how in like.stopped.items() if stage in names},
            )
        run = self.there[period.end, context]
        upsert(self.db, t.runs, [asdict(run) | {"active": True, "revision": self.revision}])
        return run

    def _transfer(self, run: BatchRun, period: Period) -> None:
        db, jobs = self.db, self.plan.jobs
        to = self.places[run.id] = self._place(period, self.plan.contexts[run.context], run)
        self.came_from[to.id] = run.at
        stamp = {"run_id": to.id, "revision": self.revision}
        if to.id != run.id:
            moving = select(t.cells.c.job).filter_by(run_id=run.id).where(t.cells.c.job.in_(jobs))
            in_the_way = t.cells.c.job.in_(moving.correlate(None))
            db.execute(delete(t.cells).filter_by(run_id=to.id).where(in_the_way))
        for table, values in ((t.cells, stamp), (checkpoints, stamp | {"at": to.at})):
            own = update(table).filter_by(run_id=run.id).where(table.c.job.in_(jobs))
            db.execute(own.values(values))
        if run.stale or run.status != "SUCCESS":
            db.execute(update(t.runs).filter_by(id=run.id).values(active=True))

    def _place_heads(self, job: Job, heads: list[Any], left: list[tuple[BatchRun, Cell]]) -> None:
        sources = {self.plan.contexts.get(head.context): head for head in heads}
        covered = {}
        for context in self.batch.contexts if heads else ():
            own = sources.get(context)
            head = own or max(heads, key=lambda head: head.attempt)
            stayed = [(r, cell) for r, cell in left if own is None or r.context == own.context]
            moved = [run for run in self.places.values() if run.context == context]
            place = self.places.get(head.run_id) if own else None
            row = {**head._mapping, "context": context, "batch": self.batch.name}
            row |= {"run_id": place.id if place else 0, "revision": self.revision}
            if self.batch.calendar is None:
                row |= self._carry_last_success(job, context, stayed)
            elif any(run.business_date is None for run, _ in stayed):
                covered[context] = self._covered_by_requests(job, context, stayed)
                continue
            elif stayed or moved:
                found = covered[context] = self._covered(job, stayed, moved)
                row["furthest"] = self._furthest(head.furthest, found, moved)
            upsert(self.db, t.heads, [row])
        self._move_watches(job)
        write_controls(self.db, {(Control.COVERED, job.name): covered or None})

    def _covered(
        self, job: Job, stayed: list[tuple[BatchRun, Cell]], moved: list[BatchRun]
    ) -> Covered:
        assert self.batch.calendar is not None
        if not stayed:
            return Covered(self.plan.source, min(run.start for run in moved))
        written = [run for run, cell in stayed if cell.in_tables]
        owed = [run for run, cell in stayed if cell.owed]
        first = next(self.batch.calendar.periods(), None)
        if written and owed and first and owed[0].end <= first.start:
            message = (
                f"{job.name} still owes {owed[0].label}, which is before the calendar of "
                f"`{self.batch.name}` starts."
            )
            fix = f"Start that earlier, or first run or skip its dates in `{self.plan.source}`."
            raise ProjectError([Problem(job.file, job.line, message, fix)])
        until = owed[0].start if owed else stayed[-1][0].end
        until = min([until, *(run.start for run in moved)])
        span = (written[0].start, written[-1].end) if written else (0, 0)
        return Covered(self.plan.source, until, *span)

    def _furthest(self, was: float, covered: Covered, moved: list[BatchRun]) -> float:
        """The job owes every date after this one."""
        assert self.batch.calendar is not None
        if reached := [run.at for run in moved if self.came_from[run.id] <= was]:
            return max(reached)
        following = next(self.batch.calendar.overlapping(covered.until, FOREVER), None)
        furthest = following.at - 0.5 if following else was
        opened = read_controls(self.db).get(Control.OPENED_THROUGH, {}).get(self.batch.name)
        if opened and opened["at"] > furthest and self.plan.source == self.plan.destination:
            changed = opened | {"at": furthest}
            write_controls(self.db, {(Control.OPENED_THROUGH, self.batch.name): changed})
        return furthest

    def _covered_by_requests(
        self, job: Job, context: str, stayed: list[tuple[BatchRun, Cell]]
    ) -> Covered:
        """Without a calendar, it has taken in whatever its new batch had closed by then."""
        ran_at = max((cell.ended_at or 0 for _, cell in stayed if cell.ran), default=0)
        ends = (
            run.end
            for run in self.there.values()
            if run.context == context and run.closed_once and (run.started_at or FOREVER) <= ran_at
        )
        return Covered(self.plan.source, 0 if job.traits.repeatable else max(ends, default=0))

    def _carry_last_success(
        self, job: Job, context: str, stayed: list[tuple[BatchRun, Cell]]
    ) -> dict[str, Any]:
        """Without a calendar, a job runs again only if its sources have changed since."""
        for run, cell in reversed(stayed):
            if cell.ran:
                to = self._place(NO_CALENDAR, context, run)
                row = self.db.execute(select(t.cells).filter_by(run_id=run.id, job=job.name)).one()
                details = row.details | {"redo": "check"}
                waiting = {"status": "WAITING", "details": details, "revision": self.revision}
                upsert(self.db, t.cells, [{**row._mapping, "run_id": to.id, **waiting}])
                return {"run_id": to.id, "furthest": to.at}
        return {}

    def _move_watches(self, job: Job) -> None:
        rows = self.db.execute(select(t.watches).filter_by(job=job.name)).all()
        moved = [(row, self.places[row.run_id]) for row in rows if row.run_id in self.places]
        for row, to in moved:
            key = {"job": job.name, "context": row.context, "business_date": row.business_date}
            self.db.execute(delete(t.watches).filter_by(**key))
            values = {"context": to.context, "run_id": to.id, "revision": self.revision}
            upsert(self.db, t.watches, [{**row._mapping, **values}])

    def _welcome_new_jobs(self) -> None:
        """In a new batch they start at its first date, though others bring closed dates along."""
        known = set(self.db.scalars(select(t.heads.c.job).distinct())) | {*self.plan.jobs}
        rows = [
            {
                "job": job.name,
                "context": context,
                **Head(self.batch.name)._asdict(),
                "revision": self.revision,
            }
            for job in self.catalog.jobs_by_batch[self.batch.name]
            if self.is_new and job.name not in known
            for context in self.batch.contexts
        ]
        upsert(self.db, t.heads, rows)
