"""Makes the ledger follow jobs, batches and contexts that have been renamed or moved."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from sqlalchemy import Column, ColumnElement, Table, case, delete, func, select, true, update

from vault_engine.catalog.catalog import Catalog
from vault_engine.ledger.copy_store import require_whole_copy
from vault_engine.ledger.database import Ledger, Transaction
from vault_engine.ledger.relocations import relocate, share_dates
from vault_engine.ledger.state_store import read_batch_runs, read_controls, write_controls
from vault_engine.ledger.tables import core as t
from vault_engine.ledger.tables.deadlines import file_arrivals
from vault_engine.ledger.tables.history import checkpoints, journal
from vault_engine.ledger.tables.hub import events
from vault_engine.ledger.tables.log_sums import log_sums
from vault_engine.planner.renames.plan import DIGEST, ROSTER, Past, Renames, plan_renames
from vault_engine.planner.renames.roster import KnownBatch, KnownJob, Roster, roster_from, roster_of
from vault_engine.planner.state import Control, context_columns
from vault_engine.planner.view import ENTITY

_AT_ONCE = 500
_BY_JOB = (
    t.cells,
    t.heads,
    t.watches,
    t.attempts,
    t.statement_log,
    log_sums,
    file_arrivals,
    checkpoints,
)
_BY_BATCH = {t.runs, t.superseded_runs, t.heads, t.attempts}
_JOB_CONTROLS = (Control.JOB_SWITCH, Control.STATEMENT_SWITCH, Control.PRIORITISED, Control.COVERED)
_BATCH_CONTROLS = (Control.OPENED_THROUGH, Control.LAST_TICK)
_READ_DIGEST = select(t.controls.c.value).filter_by(kind=Control.DEFINITIONS, name=DIGEST)


def find_renames(transaction: Transaction, catalog: Catalog) -> Renames | None:
    """None if the ledger has already taken in these definitions."""
    if transaction.scalar(_READ_DIGEST) == roster_of(catalog)[1]:
        return None
    return plan_renames(_read_past(transaction, catalog), catalog)


def pending_renames(transaction: Transaction, catalog: Catalog) -> bool:
    """Whether some job's `renamed_from` has yet to take effect."""
    plan = find_renames(transaction, catalog)
    return plan is not None and plan.declared


def rename_jobs(transaction: Transaction, catalog: Catalog, *, with_attempts: bool = True) -> None:
    """Takes in the definitions, and carries all state to the names and places that it now has.

    Attempts and log rows may be left behind only in a transaction that is rolled back.
    """
    number = transaction.execute(select(t.revision.c.number).with_for_update()).scalar_one() + 1
    if (plan := find_renames(transaction, catalog)) is None:
        return
    transaction.execute(update(t.revision).values(number=number))
    if plan.moves_work:
        require_whole_copy(transaction)
        # The last replay's journal has the old names, and can no longer be reversed.
        transaction.execute(delete(journal))
        transaction.execute(delete(t.controls).filter_by(kind=Control.LAST_REPLAY))
        _move_work(transaction, catalog, plan, number, with_attempts)
    write_controls(transaction, plan.controls)


class _RollBack(Exception):
    pass


@contextmanager
def as_if_renamed(
    ledger: Ledger, catalog: Catalog, *, with_attempts: bool = True
) -> Iterator[Transaction]:
    """The ledger as it will be once work has followed its jobs. Nothing is saved."""
    with suppress(_RollBack), ledger.write() as transaction:
        rename_jobs(transaction, catalog, with_attempts=with_attempts)
        yield transaction
        raise _RollBack


def _move_work(
    db: Transaction, catalog: Catalog, plan: Renames, revision: int, with_attempts: bool
) -> None:
    for table in _BY_JOB:
        _rename(db, table.c.job, plan.jobs)
    _rename(db, t.controls.c.name, plan.jobs, t.controls.c.kind.in_(_JOB_CONTROLS))
    for name, source in plan.splits.items():
        share_dates(db, catalog.jobs[name], source, revision)
    passed_over = () if with_attempts else (t.attempts, t.statement_log)
    for table in _BY_BATCH.difference(passed_over):
        _rename(db, table.c.batch, plan.batches, keeps_rows=True)
    _rename(db, events.c.name, plan.batches, keeps_rows=True)
    _rename(db, t.controls.c.name, plan.batches, t.controls.c.kind.in_(_BATCH_CONTROLS))
    for batch, keys in plan.contexts.items():
        _rename_contexts(db, batch, keys, passed_over)
    for batch, names in plan.stages.items():
        _rename_stages(db, batch, names)
    for relocation in plan.relocations:
        relocate(db, catalog, relocation, revision, with_attempts=with_attempts)
    changed_by_setup = select(checkpoints.c.name, checkpoints.c.setup)
    for name, files in db.execute(changed_by_setup).all() if plan.setup else ():
        if (now := [plan.setup.get(file, file) for file in files]) != files:
            db.execute(update(checkpoints).filter_by(name=name).values(setup=now))


def _rename(
    db: Transaction,
    column: Column[Any],
    names: Mapping[str, str],
    within: ColumnElement[bool] | None = None,
    *,
    keeps_rows: bool = False,
) -> None:
    """All at once, so that names may be swapped. Rows that had a new name before are deleted."""
    within, table = true() if within is None else within, column.table
    steps = [names]
    if not names.keys().isdisjoint(names.values()):
        steps = [{old: f"|{old}" for old in names}, {f"|{old}": new for old, new in names.items()}]
    for pairs in (list(step.items()) for step in steps):
        for some in (dict(pairs[n : n + _AT_ONCE]) for n in range(0, len(pairs), _AT_ONCE)):
            if not keeps_rows:
                db.execute(delete(table).where(within, column.in_(some.values())))
            renaming = update(table).where(within, column.in_(some))
            db.execute(renaming.values({column: case(some, value=column)}))


def _rename_contexts(
    db: Transaction, batch: str, keys: Mapping[str, str], passed_over: Collection[Table]
) -> None:
    jobs = list(db.scalars(select(t.heads.c.job).filter_by(batch=batch).distinct()))
    # A context that had the name before keeps its record, under a key that no batch can have.
    earlier = {key: f"{key}|{db.scalar(select(t.revision.c.number))}" for key in keys.values()}
    for names in (earlier, keys):
        for table in _BY_BATCH.difference(passed_over):
            _rename(db, table.c.context, names, table.c.batch == batch, keeps_rows=True)
        for table in {t.watches, t.statement_log, file_arrivals}.difference(passed_over):
            _rename(db, table.c.context, names, table.c.job.in_(jobs), keeps_rows=True)
    controls, changes = read_controls(db), {}
    if opened := controls.get(Control.OPENED_THROUGH, {}).get(batch):
        contexts = [keys.get(key, key) for key in opened["contexts"]]
        changes[Control.OPENED_THROUGH, batch] = opened | {"contexts": contexts}
    for job, covered in controls.get(Control.COVERED, {}).items():
        if job in jobs:
            changes[Control.COVERED, job] = {keys.get(key, key): v for key, v in covered.items()}
    write_controls(db, changes)


def _rename_stages(db: Transaction, batch: str, names: Mapping[str, str]) -> None:
    for run in read_batch_runs(db, t.runs.c.batch == batch):
        values = {
            field: {names.get(stage, stage): value for stage, value in getattr(run, field).items()}
            for field in ("stages", "stopped", "gates")
        }
        db.execute(update(t.runs).filter_by(id=run.id).values(values))


def _read_past(db: Transaction, catalog: Catalog) -> Past:
    controls, heads = read_controls(db), db.execute(select(t.heads)).all()
    stored = controls.get(Control.DEFINITIONS, {}).get(ROSTER)
    roster = roster_from(stored) if stored else _pieced_together(db, catalog, heads)
    started = {
        head.job: head.furthest
        for head in sorted(heads, key=lambda head: head.furthest)
        if head.job in roster.jobs and (head.run_id or head.version or head.attempt)
    }
    ends = db.execute(select(t.runs.c.batch, func.max(t.runs.c.end)).group_by(t.runs.c.batch))
    latest = {
        batch: read_batch_runs(db, (t.runs.c.batch == batch) & (t.runs.c.end == end))[0]
        for batch, end in ends.all()
    }
    tracked = () if stored else _tables_waited_for(db, catalog)
    return Past(roster, bool(stored), started, latest, controls, tracked, partial(_last_run, db))


def _pieced_together(db: Transaction, catalog: Catalog, heads: Iterable[Any]) -> Roster:
    """An earlier release kept no roster. Its heads and attempts tell most of it."""
    last = select(t.attempts.c.job, t.attempts.c.fingerprint).where(
        t.attempts.c.id.in_(select(func.max(t.attempts.c.id)).group_by(t.attempts.c.job))
    )
    ran = {row.job: row.fingerprint for row in db.execute(last)}
    now, jobs, contexts = roster_of(catalog)[0], {}, defaultdict(set)
    for head in sorted(heads, key=lambda head: (head.furthest, head.attempt)):
        same = now.jobs.get(head.job, KnownJob("", ""))
        fingerprint = ran.get(head.job, same.fingerprint)
        jobs[head.job] = same._replace(batch=head.batch, fingerprint=fingerprint, renamed_from=None)
        contexts[head.batch].add(head.context)
    opened = read_controls(db).get(Control.OPENED_THROUGH, {})
    batches = {}
    for name, keys in contexts.items():
        current = keys & catalog.batches[name].contexts.keys() if name in catalog.batches else ()
        rows = [*map(context_columns, opened.get(name, {}).get("contexts") or current or keys)]
        rows = [row for row in rows if row.keys() == rows[0].keys()]
        batches[name] = KnownBatch({c: sorted({row[c] for row in rows}) for c in rows[0]})
    return Roster(jobs, batches, {})


def _tables_waited_for(db: Transaction, catalog: Catalog) -> set[str]:
    own = (t.heads.c.job == t.cells.c.job) & (t.heads.c.run_id == t.cells.c.run_id)
    details = db.scalars(select(t.cells.c.details).join(t.heads, own))
    tables = {name for each in details for name, seen in each.get("inputs", {}).items() if seen}
    announced = db.scalars(select(t.signals.c.name).filter_by(kind=ENTITY).distinct())
    return tables.intersection(catalog.graph.readers).difference(announced)


def _last_run(db: Transaction, jobs: Collection[str]) -> list[tuple[str, str]]:
    log, names = t.statement_log.c, list(jobs)
    found = []
    for some in (names[n : n + _AT_ONCE] for n in range(0, len(names), _AT_ONCE)):
        attempts = select(t.heads.c.attempt).where(t.heads.c.job.in_(some))
        query = select(log.job, log.statement_key).where(log.attempt.in_(attempts)).distinct()
        found += [(job, key) for job, key in db.execute(query) if job in some]
    return found
