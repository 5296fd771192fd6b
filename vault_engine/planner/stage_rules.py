"""Stage barriers, pairs, `after`, `stop_on_failure` and `validate_sql`."""

from collections.abc import Iterator

from vault_engine.catalog.model import Job
from vault_engine.planner import reasons
from vault_engine.planner.job_rules import needs_person
from vault_engine.planner.source_rules import gap_wait
from vault_engine.planner.state import BatchRun, BatchStatus, Status
from vault_engine.planner.view import View
from vault_engine.planner.waits import Cause, Grip, Settlement, Wait

FIRST_GATE_DELAY = 30.0
LONGEST_GATE_DELAY = 900.0


def stage_waits(view: View, job: Job, run: BatchRun) -> Iterator[Wait | Settlement]:
    batch, stage = view.batch(run), view.catalog.stage_of(job)
    yield from _unfinished(view, run, job.stage - 1)
    for name, position in stage.after:
        yield from _after(view, run, name, position)
    # Events are handled one at a time, as if their one stage were paired with itself.
    paired = 0 if batch.event else stage.paired_with
    if paired is not None:
        yield from _pair(view, run, paired)
    if stage.stop_on_failure and not view.board.cell(job.name, run).failed:
        for name in view.board.tallies(run)[job.stage].failed:
            if needs_person(view, view.jobs[name], run):
                why = reasons.StageHalted(name)
                yield Wait(Cause.STAGE, why, on=(name, run.context))


def next_in_stage(view: View, job: Job, run: BatchRun) -> Wait | None:
    """For those who wait for the job's stage: another of its jobs that they cannot do without."""
    tally = view.board.tallies(run)[job.stage]
    name = None if tally.failed else next(reversed(tally.owed), None)
    if name is None or view.shapes.is_dispensable(view.jobs[name]):
        return None
    why = reasons.StageUnfinished(view.catalog.stage_of(job).name, name)
    return Wait(Cause.STAGE, why, on=(name, run.context))


def _unfinished(view: View, run: BatchRun, last: int, label: str = "") -> Iterator[Wait]:
    """One unfinished job of each stage up to `last`. An optional file holds up no stage.

    `label` names the stage where it is another batch's.
    """
    stages, tallies = view.batch(run).stages, view.board.tallies(run)
    for stage, tally in zip(stages[: last + 1], tallies, strict=False):
        if not tally.owed:
            continue
        for name in (*sorted(tally.failed)[:1], *_last_few(view, tally.owed)):
            loose = name not in tally.failed and view.shapes.is_dispensable(view.jobs[name])
            grip = Grip.SOFT if loose else Grip.HARD
            why = reasons.StageUnfinished(label or stage.name, name, run if label else None)
            yield Wait(Cause.STAGE, why, on=(name, run.context), grip=grip)


def _last_few(view: View, owed: dict[str, None]) -> Iterator[str]:
    """From the end, as those finish last, back to the first that cannot be done without."""
    for name in reversed(owed):
        yield name
        if not view.shapes.is_dispensable(view.jobs[name]):
            return


def _after(view: View, run: BatchRun, name: str, last: int) -> Iterator[Wait | Settlement]:
    other = view.catalog.batches[name]
    label = f"{name}.{other.stages[last].name}".removesuffix(".")
    cover = view.coverage.same_date(run, other)
    if cover.gap:
        yield gap_wait(view, cover.gap, stage=label)
    for theirs in cover.runs:
        if theirs.stopped.get(other.stages[last].name) == BatchStatus.ABORTED:
            yield Settlement(Status.MISSED, f"it comes after {label}, which was aborted")
        if view.board.is_open(theirs):
            yield from _unfinished(view, theirs, last, label)


def _pair(view: View, run: BatchRun, paired: int) -> Iterator[Wait]:
    batch = view.batch(run)
    earlier = view.board.oldest_open(run.batch, run.context, paired)
    if earlier and earlier.at < run.at:
        name = next(reversed(view.board.tallies(earlier)[paired].owed))
        why = reasons.PairBehind(None if batch.event else batch.stages[paired].name, earlier)
        yield Wait(Cause.HELD_BACK, why, on=(name, run.context))


def gate_is_due(view: View, job: Job, run: BatchRun) -> bool:
    gate = run.gates.get(view.catalog.stage_of(job).name, {})
    return bool(gate.get("ask_at", 0) <= view.now)


def gate_wait(view: View, job: Job, run: BatchRun) -> Wait | None:
    stage = view.catalog.stage_of(job)
    gate = run.gates.get(stage.name, {})
    if stage.validate_sql is None or gate.get("open"):
        return None
    if gate_is_due(view, job, run):
        return Wait(Cause.GATE, reasons.GateShut(stage.name), live=True)
    return Wait(Cause.GATE, reasons.GateShut(stage.name, gate["ask_at"], gate.get("error")))


def record_gate(view: View, run: BatchRun, stage: str, is_open: bool, error: str | None) -> None:
    tries = run.gates.get(stage, {}).get("tries", 0)
    delay = min(FIRST_GATE_DELAY * 2 ** min(tries, 10), LONGEST_GATE_DELAY)
    shut = {"tries": tries + 1, "ask_at": view.now + delay, "error": error}
    run.gates[stage] = {"open": True} if is_open else shut
    view.state.touch(run)
