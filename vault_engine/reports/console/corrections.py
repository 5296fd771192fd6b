"""What there is to restate, what can be reversed, and how far a request has got."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

from vault_engine.catalog.model import Job
from vault_engine.common.refusals import NotFound
from vault_engine.ledger.database import Ledger, Transaction
from vault_engine.ledger.hub import request_store
from vault_engine.ledger.lookups import attempts, batch_runs
from vault_engine.ledger.lookups.batch_runs import BatchRunRow
from vault_engine.ledger.lookups.project import controls_by_kind
from vault_engine.ledger.planning import Planning
from vault_engine.planner.history.journal import LastReplay
from vault_engine.planner.state import Attempt, Control, Status
from vault_engine.planner.waits import Cause
from vault_engine.reports.checks import CheckResult, warnings_of
from vault_engine.reports.console.batch_runs import BatchRuns, Placed
from vault_engine.reports.console.situation import Situation
from vault_engine.sandbox.choosing import changed_since_run
from vault_engine.signals.run_requests import begun_by, request_json


class StaleDate(NamedTuple):
    run: BatchRunRow
    causes: list[Placed]
    """The stale jobs that wait for no other stale job of that date. Their notes say why."""
    others: list[str]


class DateDone(NamedTuple):
    run: BatchRunRow
    counts: Counter[Status]
    rows: tuple[int, int, int]
    """Inserted, updated and deleted."""


@dataclass(frozen=True)
class RequestProgress:
    request: dict[str, Any]
    dates: list[DateDone]
    running: list[Attempt]
    failed: list[Attempt]
    warnings: list[CheckResult]
    tables: list[str]
    """Those that it sent back."""
    replay: int
    """The number of the replay or undo that it made, if any."""
    ways: list[str]
    """The options that would get round its refusal."""

    @property
    def counts(self) -> Counter[Status]:
        return sum((each.counts for each in self.dates), Counter())


def stale_dates(runs: BatchRuns, most: int) -> tuple[list[StaleDate], int]:
    """The oldest, and how many there are in all."""
    dated = [run for run in runs.unsettled if run.stale and run.business_date]
    placed: dict[object, dict[str, Placed]] = defaultdict(dict)
    for each in runs.having((Status.STALE,), dated[:most]):
        placed[each.run.key][each.job] = each
    graph, found = runs.defined.graph, []
    for run in dated[:most]:
        stale = placed[run.key]
        names = sorted(stale, key=graph.rank.__getitem__)
        follow = {n for n in names if any(edge.parent in stale for edge in graph.parents[n])}
        causes = [stale[name] for name in names if name not in follow]
        found.append(StaleDate(run, causes, [name for name in names if name in follow]))
    return found, len(dated)


def undone_dates(situation: Situation) -> list[str]:
    """Oldest first: those from which work that was undone waits for a person."""
    held = (each for each in situation.owed.values() if each.cause is Cause.UNDONE and each.is_root)
    return sorted({each.label for each in held if each.label})


def changed_jobs(planning: Planning) -> list[Job]:
    """Those that `qvault try` would start from."""
    with planning.session(scans_files=False).reading() as (_, view):
        return changed_since_run(view)


def last_replay(ledger: Ledger) -> LastReplay | None:
    with ledger.read() as transaction:
        row = controls_by_kind(transaction)[Control.LAST_REPLAY].get("")
    return LastReplay(*row) if row else None


def request_progress(ledger: Ledger, request_id: int) -> RequestProgress:
    with ledger.read() as transaction:
        stored = request_store.numbered(transaction, request_id)
        if stored is None:
            raise NotFound(f"There is no request {request_id}.", "Old ones are not kept.")
        request, begun = request_json(stored), begun_by(stored)
        made = attempts.made_by(transaction, stored.owner or "", begun.attempt) if begun else []
        latest = list({(each.job, each.run_id): each for each in made}.values())
        owed = dict(begun.owed) if begun else {}
        return RequestProgress(
            request,
            _dates(transaction, owed, latest, ended=request["done"]),
            [each for each in latest if each.status is Status.RUNNING],
            [each for each in latest if each.status in (Status.FAILED, Status.IN_DOUBT)],
            warnings_of(transaction, {each.id for each in latest}),
            begun.tables if begun else [],
            begun.replay if begun else 0,
            (stored.report or {}).get("ways", []),
        )


def _dates(
    transaction: Transaction, owed: dict[int, int], made: list[Attempt], *, ended: bool
) -> list[DateDone]:
    by_run: dict[int, list[Attempt]] = defaultdict(list)
    for each in made:
        by_run[each.run_id].append(each)
    found: list[DateDone] = []
    for run_id in by_run.keys() | (() if ended else owed.keys()):
        own = by_run.get(run_id, [])
        counts = Counter(each.status for each in own)
        if not ended and owed.get(run_id, 0) > len(own):
            counts[Status.WAITING] += owed[run_id] - len(own)
        rows = (
            sum(each.rows_inserted or 0 for each in own),
            sum(each.rows_updated or 0 for each in own),
            sum(each.rows_deleted or 0 for each in own),
        )
        found += (DateDone(run, counts, rows) for run in batch_runs.numbered(transaction, run_id))
    return sorted(found, key=lambda each: (each.run.end, each.run.batch, each.run.context))
