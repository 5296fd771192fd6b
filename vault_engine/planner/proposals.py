"""A run or an undo that is shown to a person first, and carried out only as it was shown."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from vault_engine.catalog.jobs import digest
from vault_engine.common.refusals import Conflict
from vault_engine.planner.beginning import begin
from vault_engine.planner.history import journal
from vault_engine.planner.history.reversal import reverse_last
from vault_engine.planner.history.undo import only_going_back, undo
from vault_engine.planner.news import ReplayOutline
from vault_engine.planner.reruns import Beginning
from vault_engine.planner.selection import Selection
from vault_engine.planner.state import FOREVER
from vault_engine.planner.view import View, definition_key


class PlanMoved(Conflict):
    def __init__(self) -> None:
        super().__init__(
            "Things have changed since the preview, so nothing was done.", "Preview it again."
        )


@dataclass(frozen=True)
class Proposal:
    selection: Selection
    undo: Literal["", "date", "last"] = ""
    """`date` undoes the selection's jobs from its date on; `last` is `qvault undo --last`."""
    previewed: str = ""
    """The `PlanKey` of what the person saw. If empty, any plan will do."""

    def plan(self, view: View, unopened: dict[str, str]) -> Beginning:
        """Raises Refusal; the caller then discards the state."""
        if not self.undo:
            return begin(view, self.selection, unopened)
        self.go_back(view)
        return Beginning()

    def go_back(self, view: View) -> None:
        asked = self.selection
        with only_going_back(view, rebuild=asked.rebuild, discard_changes=asked.discard_changes):
            if self.undo == "last":
                reverse_last(view)
            else:
                undo(view, asked.jobs, asked.date or "", asked.context)


class PlanKey:
    """Tells one plan from another. Make it just before the plan, and read it just after.

    It covers what the plan reopens, with the SQL and files of that work, and the dates, stops and
    earlier replay that the plan meets. Work that was due anyway may go on without changing it.
    """

    def __init__(self, view: View) -> None:
        self._view = view
        self._cells = dict(view.state.changes.cells)
        self._news = len(view.state.changes.news)
        self._stops = [(run, sorted(run.stopped.items())) for run in view.board.runs()]
        last = journal.last_replay(view)
        self.replay_before = last.number if last else 0

    def read(self) -> str:
        view = self._view
        work = sorted(
            (view.state.run(run_id).end, view.state.run(run_id).context, name, run_id)
            for (run_id, name), cell in view.state.changes.cells.items()
            if cell is not self._cells.get((run_id, name)) and name in view.jobs
        )
        loads = [(view.jobs[name], run_id) for *_, name, run_id in work if view.jobs[name].load]
        news = view.state.changes.news[self._news :]
        return digest(
            self.replay_before,
            [each[:3] for each in work],
            [definition_key(view.jobs[name]) for name in sorted({each[2] for each in work})],
            [sorted(view.sight(job, view.state.run(n)).stats.items()) for job, n in loads],
            [each[3:] for each in news if isinstance(each, ReplayOutline)],
            [
                (r.batch, r.label, stops)
                for r, stops in self._stops
                if stops and view.scope.has_run(r)
            ],
            list(self._latest_dates()),
        )

    def check(self, previewed: str) -> None:
        if previewed and previewed != self.read():
            raise PlanMoved

    def _latest_dates(self) -> Iterator[float | None]:
        """Of the batches in which the run would also take a date that has just fallen due."""
        view, dates = self._view, self._view.scope.dates
        for name, batch in sorted(view.catalog.batches.items()):
            open_ended = dates is None or (name in dates and dates[name][1] == FOREVER)
            jobs = view.catalog.jobs_by_batch[name]
            if batch.calendar and open_ended and any(map(view.scope.has_job, jobs)):
                yield view.state.latest_end(name)
