"""Claims a job for a worker, and lets it begin once its tables are ready."""

from collections.abc import Iterator
from dataclasses import replace
from secrets import token_hex

from vault_engine.catalog.jobs import digest
from vault_engine.catalog.model import Job
from vault_engine.planner.arrivals import files_version, watch_of
from vault_engine.planner.attempts import move_head, new_attempt, put_back
from vault_engine.planner.history import checkpoints, journal, moves, work_tables
from vault_engine.planner.history.date_rows import count_query, sole_date_column
from vault_engine.planner.history.model import Arrival, Move, Taken
from vault_engine.planner.outcomes import fail, start_over
from vault_engine.planner.repeats import repeats, resumes
from vault_engine.planner.state import BatchRun, Cell, Inputs, Redo, Status
from vault_engine.planner.view import View
from vault_engine.planner.work import FILE_INPUT, DateCheck, Result, Work


def claim(view: View, job: Job, run: BatchRun, owner: str) -> Work:
    """If the work has `moves`, they come first, and `prepared` must hear how they went."""
    journal.note_start(view, job, run)
    cell, attempt = view.board.cell(job.name, run), view.state.next("attempt")
    inputs = view.inputs(job, run)
    files = view.files(job, run) if job.load else {}
    if job.load:
        inputs[FILE_INPUT] = files_version(files)
    wiped = _is_wiped(view, job, run, cell)
    goes_on = resumes(view, job, run)
    on_request = view.on_request(view.batch(run))
    tables = moves.claim_moves(view, job, run, owner)
    checkpoints.add_checkpoints(view, job, run, tables)
    work_tables.look_for(view, job, tables)
    running = cell._replace(
        status=Status.RUNNING,
        started_at=view.now,
        ended_at=None,
        note="",
        outdated=False,
        execution=cell.execution or token_hex(16),
        attempt=attempt,
        owner=owner,
        tried=view.attempt_key(job, run) if on_request or not view.is_rehearsal else "",
        retry_at=None,
        interrupted=False,
        lost=False,
        since=attempt if wiped or (cell.execution and not goes_on) else cell.since,
        held=False,
        preparing=bool(tables),
        left_nothing=not cell.in_tables or not (cell.execution or run.business_date),
    )
    work = Work(
        job,
        run,
        attempt,
        running.execution,
        bool(cell.execution),
        running.since,
        inputs,
        files,
        view.sight(job, run).pattern if job.load else "",
        cell.redo,
        cell.note if cell.redo is Redo.REBUILD and not cell.failed else "",
        moves=tuple(tables.values()),
        carried=view.ties[job].carried,
        repeats=on_request and repeats(view, job, run, cell.redo),
    )
    if not view.is_rehearsal:
        work = _for_a_worker(view, work, cell, running)
    view.board.put(job, run, running)
    view.state.put_attempt(new_attempt(view, job, run, running))
    if run.started_at is None:
        run.started_at = view.now
        view.state.touch(run)
    return work if work.moves else _begin(view, work, Arrival())


def _for_a_worker(view: View, work: Work, before: Cell, running: Cell) -> Work:
    """With all that only someone who really does the work needs."""
    job, run, inputs = work.job, work.batch_run, work.inputs
    return replace(
        work,
        values=view.values(run),
        marks=_marks(view, job, run, before, inputs),
        asked_again=view.scope.again and view.scope.has_job(job),
        measured=tuple(
            table.name
            for table in view.shapes.written(job)
            if table.history or journal.table_before(view, table.name)
        ),
        leftovers=work_tables.leftovers(view, job),
        date_checks=tuple(_date_checks(view, job, run, running)),
        starts_afresh=view.shapes.starts_afresh(job),
        trusts_log=bool(before.recovered_on)
        and before.recovered_on == digest(sorted(inputs.items())),
        undone=before.undone,
        is_brief=any(took < 1 for took in view.board.head(job, run.context).durations[-1:]),
    )


def prepared(view: View, work: Work, arrival: Arrival, *, cancelled: bool) -> Work | None:
    """The work as it may now begin. None if it has failed, or must go back further first."""
    run = view.state.run(work.batch_run.id)
    job, cell = view.jobs[work.job.name], view.board.cell(work.job.name, run)
    if cell.status is not Status.RUNNING or cell.attempt != work.attempt:
        return None
    moves.arrive(view, work.moves, arrival, on_errand=False)
    if cell.recalled:
        put_back(view, job, run)
        return None
    if arrival.fault:
        fail(
            view,
            job,
            run,
            Result(Status.FAILED, arrival.fault, interrupted=cancelled, may_retry=not cancelled),
        )
        return None
    # A load or a command cannot resume, and `resolve --redo` may come with nothing undone.
    begins_again = cell.undone or (work.resumes and not job.statements)
    if begins_again and not cell.left_nothing and work.carried:
        untouched = work.carried <= arrival.digests.keys()
        if (
            untouched
            and checkpoints.is_as_left(view, arrival.digests)
            and start_over(view, job, run)
        ):
            return None
    view.board.put(job, run, cell._replace(preparing=False))
    return _begin(view, work, arrival)


def supposed_arrival(moves: tuple[Move, ...]) -> Arrival:
    """For a rehearsal or a forecast, where no table is touched."""
    keeps = (keep for move in moves for keep in (*move.saves, move.checkpoint) if keep)
    return Arrival({keep.name: Taken(0, 0, "") for keep in keeps})


def _begin(view: View, work: Work, arrival: Arrival) -> Work:
    job, run = work.job, view.state.run(work.batch_run.id)
    appends = job.load and job.load.mode == "append"
    watch = watch_of(view.state, job, run) if appends else None
    known = watch.files if watch and watch.fingerprint else {}
    new_files = [path for path in work.files if appends and path not in known]
    checkpoints.note_start(view, job, run, {m.table: m for m in work.moves}, arrival, new_files)
    work_tables.note_start(view, job, arrival)
    move_head(view, job, run, work.attempt)
    if not work.moves:
        return work
    return replace(work, moves=(), can_go_back=checkpoints.can_go_back(view, job, run))


def _cleared_by(view: View, job: Job, run: BatchRun) -> dict[str, Cell | None]:
    """For each target: the earlier writer's cell that empties it, or the date's rows, if any."""
    clearers = {table.name: table.cleared_before(job) for table in view.shapes.targets(job)}
    return {name: view.board.cell(by.name, run) if by else None for name, by in clearers.items()}


def _is_wiped(view: View, job: Job, run: BatchRun, cell: Cell) -> bool:
    """Whether earlier writers have wiped out all that it had written."""
    cleared = _cleared_by(view, job, run).values()
    return bool(cleared) and all(by and by.attempt > cell.attempt for by in cleared)


def _marks(view: View, job: Job, run: BatchRun, cell: Cell, inputs: Inputs) -> Inputs:
    cleared = _cleared_by(view, job, run).items()
    marks = {name: f"{by.attempt}@{by.started_at}" for name, by in cleared if by}
    for name, version in cell.restated.items():
        marks[name] = f"{marks.get(name) or inputs.get(name)}, restated as {version}"
    # What it has committed so far may have come from a file that has been written again since.
    feeders = (w for each in view.shapes.taken_by(job) if each.whole for w in each.writers)
    if versions := [view.board.cell(w.name, run).version for w in feeders if job.statements]:
        marks |= {name: f"{marks.get(name)}, fed by {versions}" for name in job.targets}
    return {**marks, **_scratch_marks(view, job, run)}


def _scratch_marks(view: View, job: Job, run: BatchRun) -> dict[str, int]:
    """Only for tables that it reads back: a shared audit table is no reason to start again."""
    read = {name for statement in job.statements for name in statement.reads} if job.scratch else ()
    return {
        name: max(
            (
                view.board.head(user, context).attempt
                for user in view.shapes.scratch_users[name]
                for context in view.catalog.batches[user.batch].contexts
                if (user, context) != (job, run.context)
            ),
            default=0,
        )
        for name in job.scratch.intersection(read)
    }


def _date_checks(view: View, job: Job, run: BatchRun, cell: Cell) -> Iterator[DateCheck]:
    calendar = view.batch(run).calendar
    for table, rows in job.traits.dates.items():
        if (
            calendar
            and rows.statement
            and table in job.targets
            and view.shapes.table(table).by_date
        ):
            # With several periods a day, a DELETE of the day also takes the earlier periods' rows.
            finds_none = cell.left_nothing and not calendar.ticks.dated and not cell.undone
            query, column = count_query(view, job, run, table), sole_date_column(job, table)
            yield DateCheck(table, rows.statement, query, finds_none, column)
