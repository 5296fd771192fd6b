"""The commands that only take tables back: undo, its reversal, and skipping a half-done job."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from vault_engine.app.vault import Vault
from vault_engine.catalog.model import Job
from vault_engine.planner import job_actions
from vault_engine.planner.history.reversal import reverse_last
from vault_engine.planner.history.undo import only_going_back, undo
from vault_engine.planner.job_actions import Skipped
from vault_engine.planner.news import ReplayOutline
from vault_engine.planner.view import View
from vault_engine.runner.cancellation import Cancellation
from vault_engine.runner.events import Listener
from vault_engine.runner.report import RunReport


@dataclass(frozen=True)
class GoingBack:
    """One such command. It starts no job but those that fill overwritten tables as they stood."""

    vault: Vault
    action: Callable[[View], object]
    discard_changes: bool = False
    rebuild: bool = False

    def preview(self) -> list[ReplayOutline]:
        """What it would touch. Raises Refusal, and changes nothing."""
        with self.vault.planning.session().reading() as (_, view):
            view.state.changes.news.clear()
            self._plan(view)
            return [news for news in view.state.changes.news if isinstance(news, ReplayOutline)]

    def carry_out(
        self, listener: Listener = lambda event: None, stop: Cancellation | None = None
    ) -> RunReport:
        return self.vault.run(listener=listener, stop=stop, instead=self._plan)

    def _plan(self, view: View) -> None:
        with only_going_back(view, rebuild=self.rebuild, discard_changes=self.discard_changes):
            self.action(view)


def undoing(jobs: Sequence[str], date: str, context: Mapping[str, str]) -> Callable[[View], None]:
    return lambda view: undo(view, jobs, date, context)


def reversing() -> Callable[[View], None]:
    return reverse_last


@dataclass
class Skipping:
    """As an action. It keeps what was skipped, for the caller to tell."""

    job: Job
    date: str | None
    context: Mapping[str, str]
    skipped: Skipped = field(init=False)

    def __call__(self, view: View) -> None:
        self.skipped = job_actions.skip(view, self.job, self.date, self.context, keep_rows=False)
