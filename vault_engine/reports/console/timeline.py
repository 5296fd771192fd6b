"""One batch run's jobs by generation, with their actual and forecast times."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from vault_engine.catalog.deadline_settings import KpiSettings
from vault_engine.catalog.job_sets import job_set
from vault_engine.catalog.model import Job
from vault_engine.deadlines.model import KPI, Health, JobForecast, Outlook, Verdict
from vault_engine.deadlines.paths import PathFinder
from vault_engine.deadlines.stored import as_verdicts
from vault_engine.ledger import arrival_store, text_store, verdict_store
from vault_engine.ledger.lookups.attempts import committed_statements
from vault_engine.ledger.lookups.batch_runs import BatchRunKey
from vault_engine.ledger.lookups.cells import JobState
from vault_engine.ledger.lookups.project import recent_durations
from vault_engine.planner.priorities import usual_duration
from vault_engine.planner.state import Status
from vault_engine.planner.view import FLAG
from vault_engine.reports.console.batch_runs import BatchRunRow, BatchRuns
from vault_engine.reports.plan import critical_path, critical_paths, generations

Span = tuple[float, float]

_OWING = (Status.WAITING, Status.RUNNING, Status.FAILED, Status.IN_DOUBT)


class Track(NamedTuple):
    """One job's row in the timeline."""

    job: Job
    generation: int
    state: JobState
    actual: Span | None
    forecast: Span | None
    critical: bool


class Generation(NamedTuple):
    number: int
    tracks: list[Track]
    counts: Counter[Status]
    actual: Span | None
    forecast: Span | None


@dataclass(frozen=True)
class Timeline:
    generations: list[Generation]
    critical_path: list[str]
    critical_seconds: float
    deadlines: list[Verdict]
    paths: dict[str, list[str]]
    """Each KPI's own critical path."""
    marked_kpi: str | None
    """The one whose path is `critical_path`."""
    eta: float | None
    """Only if every job that is left has a forecast."""

    @property
    def tracks(self) -> list[Track]:
        return [track for generation in self.generations for track in generation.tracks]


def timeline(
    runs: BatchRuns,
    run: BatchRunRow,
    outlook: Outlook | None,
    now: float,
    to_job: str | None = None,
    kpi: str = "",
) -> Timeline:
    """The critical path leads to `to_job`, or else `kpi`, or else the KPI that stands worst.

    With no KPI, or a `kpi` that names none, it is the longest chain of all. A KPI that has no
    verdict or no forecast yet has the longest chain that ends at one of its jobs.
    """
    states, catalog = runs.states(run), runs.catalog
    durations = _durations(runs, states)
    ends = _kpi_jobs(runs, run)
    deadlines = _deadlines(runs, run, ends)
    chains = critical_paths(catalog, durations, ends) if ends else {}
    if deadlines and (outlook or not run.active):
        finder = PathFinder(runs.transaction, catalog, outlook)
        walked = ((each.name, finder.path(each).legs) for each in deadlines)
        chains |= {name: [leg.job for leg in legs] for name, legs in walked if legs}
    paths = {name: [job for job in chain if job in states] for name, chain in chains.items()}
    kpi = kpi or (
        min(deadlines, key=partial(_urgency, catalog.project.settings.kpis)).name
        if deadlines
        else ""
    )
    marked = kpi if kpi in paths and not to_job else None
    chain = paths[marked] if marked else critical_path(catalog, durations, to_job)
    path = [name for name in chain if name in states]
    place = (run.batch, run.business_date, run.context)
    ahead = {each.job: each for each in (outlook.jobs if outlook else ()) if each[1:4] == place}
    by_number: dict[int, list[Track]] = defaultdict(list)
    for name, number in sorted(generations(catalog, catalog.jobs.values()).items()):
        if state := states.get(name):
            spans = _actual(state, now), _forecast(state, ahead.get(name), now)
            by_number[number].append(Track(catalog.jobs[name], number, state, *spans, name in path))
    grouped = [_generation(number, by_number[number]) for number in sorted(by_number)]
    left = [track.forecast for g in grouped for track in g.tracks if track.state.status in _OWING]
    return Timeline(
        grouped,
        path,
        sum(durations[name] for name in path),
        deadlines,
        paths,
        marked,
        max(span[1] for span in left if span) if left and all(left) else None,
    )


def margin_of(verdict: Verdict, kpis: Mapping[str, KpiSettings]) -> float | None:
    """Seconds from the actual or forecast end to the deadline; negative if it is late.

    Where the deadline is for the start, they count from the start, once there has been one.
    """
    kpi = kpis.get(verdict.name) if verdict.kind == KPI else None
    is_for_end = not kpi or kpi.finish_by or (kpi.max_duration is not None and verdict.started_at)
    end = (verdict.finished_at or verdict.eta) if is_for_end else verdict.started_at
    return None if end is None or verdict.deadline is None else verdict.deadline - end


def _urgency(kpis: Mapping[str, KpiSettings], verdict: Verdict) -> tuple[int, float]:
    return list(Health).index(verdict.status), margin_of(verdict, kpis) or 0


def statements_left_out(
    runs: BatchRuns, run: BatchRunRow, tracks: Iterable[Track]
) -> dict[str, list[int]]:
    """For each job that succeeded without some of its writing statements, their numbers.

    Nothing is said of a job that has been edited since, as its numbers may have moved.
    """
    done = [track.job.name for track in tracks if track.state.status is Status.SUCCESS]
    return _left_out(runs, run, done)


def partly_run(
    runs: BatchRuns, some: Iterable[BatchRunRow]
) -> dict[BatchRunKey, dict[str, list[int]]]:
    """`statements_left_out` for all the jobs of those batch runs that have any."""
    by_id = {run.id: run for run in some if run.id}
    suspects: dict[int, list[str]] = defaultdict(list)
    for run_id, name, off in text_store.ran_with_statements_off(runs.transaction, by_id):
        job = runs.defined.jobs.get(name)
        if job and any(s.enabled and s.number in off for s in job.statements):
            state = runs.states(by_id[run_id], name)[name]
            suspects[run_id] += [name] * (state.status is Status.SUCCESS)
    found = {by_id[n].key: _left_out(runs, by_id[n], names) for n, names in suspects.items()}
    return {key: jobs for key, jobs in found.items() if jobs}


def _left_out(runs: BatchRuns, run: BatchRunRow, done: list[str]) -> dict[str, list[int]]:
    logged = committed_statements(runs.transaction, run.id, done) if run.id and done else {}
    found = {}
    for name, committed in logged.items():
        statements = {(s.number, s.fingerprint): s for s in runs.defined.jobs[name].statements}
        missing = [
            s.number for k, s in statements.items() if k not in committed and s.writes and s.enabled
        ]
        if missing and committed <= statements.keys():
            found[name] = missing
    return found


def flags_of(runs: BatchRuns, run: BatchRunRow) -> dict[str, bool]:
    """The flags that the batch's jobs name, and whether each is set for its date."""
    names = {flag for job in runs.catalog.jobs_by_batch[run.batch] for flag in job.settings.flags}
    date = run.business_date or ""
    raised = arrival_store.signal_times(runs.transaction, [date]) if names and date else {}
    return {name: (FLAG, name, date) in raised for name in sorted(names)}


def _durations(runs: BatchRuns, states: dict[str, JobState]) -> dict[str, float]:
    """What each job took on this date, or usually takes. Other batches count for nothing."""
    took = {n: s.seconds for n, s in states.items() if s.seconds and s.status is Status.SUCCESS}
    past = recent_durations(runs.transaction) if len(took) < len(states) else {}
    durations = dict.fromkeys(runs.catalog.jobs, 0.0) | took
    for name, state in states.items():
        if name not in took and state.status in (*_OWING, Status.STALE):
            durations[name] = usual_duration(runs.catalog.jobs[name], past[name])
    return durations


def _actual(state: JobState, now: float) -> Span | None:
    if state.started_at is None or state.status in (Status.WAITING, Status.SKIPPED, Status.MISSED):
        return None
    return state.started_at, max(state.started_at, state.ended_at or now)


def _forecast(state: JobState, ahead: JobForecast | None, now: float) -> Span | None:
    if state.status not in _OWING or ahead is None or ahead.start is None or ahead.end is None:
        return None
    return (now if state.status is Status.RUNNING else max(ahead.start, now)), max(ahead.end, now)


def _generation(number: int, tracks: list[Track]) -> Generation:
    tracks.sort(key=lambda track: track.actual or track.forecast or (float("inf"), 0))
    return Generation(
        number,
        tracks,
        Counter(track.state.status for track in tracks),
        _cover([track.actual for track in tracks if track.actual]),
        _cover([track.forecast for track in tracks if track.forecast]),
    )


def _cover(spans: list[Span]) -> Span | None:
    return (min(span[0] for span in spans), max(span[1] for span in spans)) if spans else None


def _kpi_jobs(runs: BatchRuns, run: BatchRunRow) -> dict[str, list[str]]:
    """The jobs of each KPI that is judged by this batch's dates."""
    kpis = runs.defined.project.settings.kpis
    sets = (job_set(runs.defined, name, settings) for name, settings in kpis.items())
    return {s.name: [job.name for job in s.jobs] for s in sets if s.batch.name == run.batch}


def _deadlines(runs: BatchRuns, run: BatchRunRow, kpis: Iterable[str]) -> list[Verdict]:
    """Without a calendar, each one's latest verdict."""
    found = []
    for name in kpis:
        wanted = {"kind": KPI, "name": name, "business_date": run.business_date}
        found += as_verdicts(verdict_store.latest(runs.transaction, 1, **wanted))
    return sorted(found, key=lambda verdict: (verdict.deadline or verdict.due, verdict.name))
