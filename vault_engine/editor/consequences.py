"""What edited settings would mean for the work that a ledger has recorded."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

from vault_engine.catalog.calendars import Calendar
from vault_engine.catalog.catalog import Catalog
from vault_engine.catalog.model import DATE_PLACEHOLDERS, Batch, Job, JobKind
from vault_engine.common.clock import format_duration
from vault_engine.ledger import leases
from vault_engine.ledger.planning import Planning
from vault_engine.ledger.renames import find_renames
from vault_engine.planner.explanations import endless_waits, unfinished_work
from vault_engine.planner.opening import MAX_DATES_AT_ONCE
from vault_engine.planner.renames.batches import same_period
from vault_engine.planner.state import FOREVER, BatchRun, Control
from vault_engine.planner.view import View
from vault_engine.planner.waits import Cause
from vault_engine.sql.placeholders import placeholder_names

_WAITS_SHOWN = 5
_SPANS = DATE_PLACEHOLDERS - {"business_date"}
_FINISH = "First let that finish, or stop it as aborted."


class Consequence(NamedTuple):
    text: str
    refuses: bool = False
    """Otherwise it is a caution, which a person may accept."""


def consequences(planning: Planning, before: Catalog, name: str) -> list[Consequence]:
    """`planning` has the edited catalog. Raises ProjectError where the next run would."""
    catalog, session = planning.catalog(), planning.session(attended=False, scans_files=False)
    with planning.ledger.read() as transaction:
        timeout = catalog.project.settings.heartbeat_timeout
        renames = find_renames(transaction, catalog)
        moves_work = bool(renames and renames.moves_work)
        if moves_work and leases.running_jobs(transaction, planning.clock(), timeout):
            text = "This renames or moves work while a run is going on. Let it end first."
            return [Consequence(text, refuses=True)]
    with session.reading(with_attempts=False) as (_, view):
        batch, old = catalog.batches[name], before.batches.get(name)
        runs = view.state.runs_after(name, -FOREVER)
        recorded = [run for run in runs if run.opened_at != view.now or run.closed_once]
        found = [Consequence(session.unopened[name], True)] if name in session.unopened else []
        if old:
            recorded = [run for run in recorded if bool(run.business_date) == bool(old.calendar)]
            regrouped = any(r.source == name for r in renames.relocations) if renames else False
            found += _of_contexts(old, batch, recorded, regrouped and _is_regrouped(old, batch))
            found += _of_calendar(view, old, batch, recorded)
        found += _of_opening(old, batch, [run for run in runs if run.opened_at == view.now])
        found += _of_jobs(view, before)
        if moves_work or not old or _afters(old) != _afters(batch):
            held = unfinished_work(session.planner, only=Cause.REFUSED)
            waits = [e for e in held if e.is_root] + endless_waits(session.planner)
            found += (Consequence(f"{e.reason} {e.fix}".strip()) for e in waits[:_WAITS_SHOWN])
    return found


def _afters(batch: Batch) -> list[object]:
    return [stage.after for stage in batch.stages]


def _is_regrouped(old: Batch, batch: Batch) -> bool:
    return old.settings.context.keys() != batch.settings.context.keys()


def _of_contexts(
    old: Batch, batch: Batch, recorded: Sequence[BatchRun], regrouped: bool
) -> Iterator[Consequence]:
    gone = old.contexts.keys() - batch.contexts.keys()
    left = [run for run in recorded if run.context in gone]
    if begun := [run for run in left if _is_half_done(run)]:
        text = f"{_listing(begun)} has begun and not finished, and its context would be gone."
        yield Consequence(f"{text} {_FINISH}", refuses=True)
    elif left and regrouped:
        yield Consequence(
            "The context columns change, so the new contexts start after the last date that the "
            "old ones finished. The earlier dates can no longer be rerun or restated."
        )
    elif left:
        names = _some(sorted({run.context for run in left}))
        yield Consequence(
            f"{names} will no longer run, be shown or be restated, and the dates that it still "
            "owes are dropped. Its rows stay in the tables."
        )
    come = batch.contexts.keys() - old.contexts.keys() if recorded and not regrouped else set()
    renamed = come & {run.context for run in recorded if run.closed_once or run.started_at}
    if renamed:
        yield Consequence(
            f"{_some(sorted(renamed))} carries on from the dates that are recorded for it. Rows "
            "that were written with another value keep that value: update them in a setup file."
        )
    if come - renamed and batch.calendar:
        yield Consequence(
            f"{_some(sorted(come - renamed))} starts at the oldest open date, or else the latest. "
            "Initialise earlier dates if it needs them."
        )


def _is_half_done(run: BatchRun) -> bool:
    return run.active and bool(run.started_at) and run.status in ("OPEN", "RUNNING", "FAILED")


def _of_calendar(
    view: View, old: Batch, batch: Batch, recorded: Sequence[BatchRun]
) -> Iterator[Consequence]:
    was, now = old.calendar, batch.calendar
    if not recorded or (was and was.settings) == (now and now.settings):
        return
    if not (was and now):
        if begun := [run for run in recorded if _is_half_done(run)]:
            text = f"{_listing(begun)} has begun and not finished, and would be left so."
            yield Consequence(f"{text} {_FINISH}", refuses=True)
        elif was:
            yield Consequence(
                "Without a calendar, the dates that have run can no longer be shown, rerun or "
                "restated, and those that are still open never run."
            )
        elif any(run.started_at for run in recorded):
            yield Consequence(
                "The batch has run without a calendar, and will now run for every date from "
                "`start`. A job that adds rows will add them to those that it has written."
            )
        return
    runs = [run for run in recorded if run.context in batch.contexts]
    lost = [run for run in runs if not same_period(run, batch) and same_period(run, old)]
    if owed := [run for run in lost if run.active]:
        text = f"{_listing(owed)} is still open, and is not a period of the new calendar."
        yield Consequence(f"{text} {_FINISH}", refuses=True)
    elif lost:
        yield Consequence(
            f"The new calendar does not have the period of {_listing(lost)}, which has run. Its "
            "rows stay, and it cannot be rerun or restated by its date."
        )
    if runs:
        yield from _of_the_seam(view, batch, was, runs)


def _of_the_seam(
    view: View, batch: Batch, was: Calendar, runs: Sequence[BatchRun]
) -> Iterator[Consequence]:
    """Whether the dates to come join on to those that are recorded, with no overlap or gap."""
    calendar = batch.calendar
    assert calendar is not None
    last, keys = max(runs, key=lambda run: run.end), {run.business_date for run in runs}
    opened = view.state.controls(Control.OPENED_THROUGH).get(batch.name, {})
    since = last.at if opened else -FOREVER
    passed = takewhile(lambda period: period.at <= since, calendar.periods())
    added = [
        period.key
        for period in islice(passed, MAX_DATES_AT_ONCE)
        if period.key not in keys and not _has(was, period.at)
    ]
    if added:
        yield Consequence(
            f"{_some(added)} is new on the calendar, and earlier than {last.business_date}, which "
            "has been opened. It runs only if you initialise it, and may then load time that "
            "other dates have loaded."
        )
    coming = next((p for p in calendar.periods(last.at + 0.5) if p.key not in keys), None)
    if coming is None or coming.start == last.end:
        return
    span = format_duration(abs(coming.start - last.end))
    if coming.start > last.end:
        yield Consequence(
            f"The {span} between {last.business_date} and the next date, {coming.key}, would "
            "belong to no date, and so never be loaded."
        )
        return
    text = f"The next date, {coming.key}, would cover {span} that {last.business_date} has covered"
    same_steps = same_period(last, batch) or (
        calendar.ticks.after(last.at) == last.end <= coming.at
    )
    jobs = view.catalog.jobs_by_batch[batch.name]
    if same_steps and not any(_SPANS & _placeholders(job) for job in jobs):
        yield Consequence(f"{text}. Its jobs go by the business date alone.")
        return
    fix = "Choose a `start` whose period begins where that one ends, or later."
    yield Consequence(f"{text}, so rows could be loaded twice. {fix}", refuses=True)


def _has(calendar: Calendar, at: float) -> bool:
    period = next(calendar.periods(at), None)
    return period is not None and period.at == at


def _of_opening(old: Batch | None, batch: Batch, fresh: list[BatchRun]) -> Iterator[Consequence]:
    was = old and old.calendar
    if was and batch.calendar and was.settings == batch.calendar.settings:
        return
    due = [r for r in fresh if not (was and was.settings.auto_init and _has(was, r.at))]
    if dates := list(dict.fromkeys(run.business_date for run in due if run.business_date)):
        yield Consequence(f"{_some(dates)} is due already, and runs with the next run.")


def _of_jobs(view: View, before: Catalog) -> Iterator[Consequence]:
    catalog = view.catalog
    have_run = {job for (job, _), head in view.state.heads.items() if head.attempt}
    pairs = [(before.jobs[n], job) for n, job in catalog.jobs.items() if n in before.jobs]
    moves = Counter((a.group, a.batch, b.batch) for a, b in pairs if a.batch != b.batch)
    ran = {job.group for _, job in pairs if job.name in have_run}
    for group, source, destination in sorted(moves):
        work = " Its finished dates go with it, and do not run again." * (group in ran)
        yield Consequence(f"The group `{group}` moves from `{source}` to `{destination}`.{work}")
    if off := [b.name for a, b in pairs if a.settings.active and not b.settings.active]:
        yield Consequence(f"{_some(off)} is switched off, and is skipped for every date meanwhile.")
    old, new = before.project.settings.params, catalog.project.settings.params
    for name in sorted(key for key in old if repr(old[key]) != repr(new.get(key))):
        users = (job for _, job in pairs if job.name in have_run)
        if found := [job.name for job in users if f"params.{name}" in _placeholders(job)]:
            yield Consequence(
                f"{_some(found)} has run with the old value of `{name}`, and finished dates keep "
                "what that gave. To run them again: qvault run --changed --from DATE"
            )


def _placeholders(job: Job) -> set[str]:
    """A param counts by its first name. A Python job may use any date."""
    texts = [*job.command, job.load.load if job.load else "", str(job.producer or "")]
    names = {name for text in texts for name in placeholder_names(text)}
    names.update(*(statement.placeholders for statement in job.statements))
    if job.kind is JobKind.PYTHON:
        names |= _SPANS
    return {".".join(name.split(".")[:2]) for name in names}


def _listing(runs: Sequence[BatchRun]) -> str:
    return _some([run.label or "The latest request" for run in runs])


def _some(names: Sequence[str]) -> str:
    """A singular subject for a sentence."""
    if len(names) == 1:
        return names[0]
    if len(names) < 4:
        return f"Each of {', '.join(names[:-1])} and {names[-1]}"
    return f"Each of {names[0]} … {names[-1]} ({len(names):,} in all)"
