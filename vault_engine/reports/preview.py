"""What a run or an undo would do, found without changing anything."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from vault_engine.catalog.model import Job
from vault_engine.ledger.planning import Planning
from vault_engine.planner.explanations import Explanation, unfinished_work
from vault_engine.planner.news import News, ReplayOutline, Touched
from vault_engine.planner.proposals import PlanKey, Proposal
from vault_engine.planner.rehearsal import PlannedStep, owed_steps, rehearse
from vault_engine.planner.selection import Selection
from vault_engine.planner.state import BatchRun, Status
from vault_engine.planner.view import View

LONG_REHEARSAL = 300
"""In jobs owed over all dates."""


@dataclass(frozen=True)
class RunPreview:
    steps: list[PlannedStep]
    cautions: list[str]
    news: list[News]
    unfinished: list[Explanation]
    """What would still be waiting afterwards."""
    left_out: list[str]
    """Why each job that may not run again is left as it is."""
    key: str
    """As a proposal's `previewed`, it lets only this plan be carried out."""
    why_stale: dict[tuple[str, int], str]
    """By job and run id, for the stale work that it takes up."""
    left_stale: list[str]
    """Jobs that would be stale afterwards, on the dates that it has looked into."""
    is_draft: bool = False
    """It has not been rehearsed: `steps` are what is owed, and nothing is known to be left."""

    @property
    def outlines(self) -> list[ReplayOutline]:
        return [news for news in self.news if isinstance(news, ReplayOutline)]


class Touch(NamedTuple):
    """What happens to one job on one date."""

    job: str
    label: str
    """The date with its context."""
    action: str
    """A `PlannedStep`'s, or `undo`, or `restore` for a reversal."""
    reason: str = ""


def preview_run(planning: Planning, selection: Selection) -> RunPreview:
    """Raises Refusal as the run would."""
    return preview_proposal(planning, Proposal(selection))


def preview_proposal(
    planning: Planning, proposal: Proposal, on_draft: Callable[[RunPreview], None] | None = None
) -> RunPreview:
    """Where the rehearsal will be long, `on_draft` is first given the plan alone."""
    session = planning.session(attended=proposal.selection.attended)
    with session.reading() as (_, view):
        view.is_rehearsal = True
        plan_key, why_stale = PlanKey(view), {}

        def note_if_stale(job: Job, run: BatchRun) -> None:
            if (cell := view.board.cell(job.name, run)).status is Status.STALE:
                why_stale[job.name, run.id] = cell.note

        view.board.before_put = note_if_stale
        beginning = proposal.plan(view, session.unopened)
        view.board.before_put, key = None, plan_key.read()
        plan = RunPreview(
            steps=[],
            cautions=sorted(beginning.cautions),
            news=list(view.state.changes.news),
            unfinished=[],
            left_out=list(dict.fromkeys(beginning.refused.values())),
            key=key,
            why_stale=why_stale,
            left_stale=[],
        )
        if on_draft and view.board.owed_count > LONG_REHEARSAL:
            on_draft(replace(plan, steps=owed_steps(view), is_draft=True))
        return replace(
            plan,
            steps=rehearse(session.planner),
            news=view.state.changes.news,
            unfinished=unfinished_work(session.planner),
            left_stale=_stale_jobs(view),
        )


def touches(preview: RunPreview) -> list[Touch]:
    """In order: what is taken out or put back, and then what runs."""
    words = {"undo": "undo", "reversal": "restore"}
    gone = [
        Touch(cell.job, _label(cell), words[outline.kind])
        for outline in preview.outlines
        if outline.kind in words
        for cell in outline.cells
    ]
    return gone + [
        Touch(
            step.job.name,
            step.run.label,
            step.action,
            preview.why_stale.get((step.job.name, step.run.id))
            or (step.reason and f"to {step.reason}"),
        )
        for step in preview.steps
    ]


def table_fates(preview: RunPreview) -> dict[str, str]:
    """By table: `inexact`, `back` to an earlier state, only `written`, or only `shown`."""
    fates = {table: "shown" for outline in preview.outlines for table in outline.shown}
    fates |= {table: "written" for step in preview.steps for table in step.job.targets}
    for outline in preview.outlines:
        fates |= {table: "written" for table in outline.tables if fates.get(table) != "back"}
        fates |= dict.fromkeys(outline.taken_back, "back")
    fates |= {table: "inexact" for outline in preview.outlines for table in outline.inexact}
    return dict(sorted(fates.items()))


def _stale_jobs(view: View) -> list[str]:
    names = (
        name
        for run in view.board.runs()
        if any(tally.counts[Status.STALE] for tally in view.board.tallies(run))
        for name, cell in view.state.cells(run).items()
        if cell.status is Status.STALE and name in view.jobs
    )
    return list(dict.fromkeys(names))


def _label(cell: Touched) -> str:
    context = ",".join(map("=".join, cell.context.items()))
    return " ".join(filter(None, (cell.business_date, context and f"({context})")))


def ready_jobs(planning: Planning, selection: Selection) -> list[dict[str, object]]:
    """Those that a run would start now, in the order in which it would."""
    with planning.look(selection) as planner:
        return [
            {
                "job": standing.job.name,
                "business_date": standing.run.business_date,
                "context": planner.view.batch(standing.run).contexts[standing.run.context],
            }
            for standing in planner.ready()
        ]
