"""What a Dagster step hears from the engine: small values, free of secrets, that can be pickled.

The step may be in another process, which lacks the secrets that the engine has met on its way.
"""

import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from queue import SimpleQueue
from typing import NamedTuple

from vault_engine.app.vault import Vault
from vault_engine.common.errors import VaultError
from vault_engine.common.secrets import redact
from vault_engine.planner.selection import Selection
from vault_engine.planner.state import BatchRun
from vault_engine.runner.events import (
    CommandOutput,
    Event,
    JobEnded,
    JobPutBack,
    JobStarted,
    Notice,
)
from vault_engine.runner.report import RunReport

TERMINATED = "its Dagster run was terminated"


class Started(NamedTuple):
    attempt: int
    job: str
    batch_run: BatchRun


class Printed(NamedTuple):
    line: str


class Stalled(NamedTuple):
    """The engine has raised an error."""

    why: str


Progress = Started | Printed | Notice | JobEnded | JobPutBack
Message = Progress | RunReport | Stalled
"""A run's last is one of the last two."""


@dataclass(frozen=True)
class Command:
    """A command that runs the engine itself, as the step that follows it sees it."""

    vault: Vault
    selection: Selection
    run_id: str
    inbox: SimpleQueue[Message]
    terminate: Callable[[], None]


def progress_of(event: Event) -> Progress | None:
    if isinstance(event, JobStarted):
        return Started(event.work.attempt, event.work.job.name, event.work.batch_run)
    if isinstance(event, CommandOutput):
        return Printed(redact(f"{event.work.job.name} | {event.line}"))
    if isinstance(event, Notice):
        return Notice(redact(event.text))
    return event if isinstance(event, JobEnded | JobPutBack) else None


def ending_of(outcome: RunReport | BaseException) -> RunReport | Stalled:
    if isinstance(outcome, BaseException):
        return Stalled(explain_error(outcome))
    return RunReport(
        outcome.attempts,
        [replace(e, reason=redact(e.reason), fix=redact(e.fix)) for e in outcome.unfinished],
        refused={key: redact(why) for key, why in outcome.refused.items()},
        error=outcome.error and redact(outcome.error),
        cancelled=outcome.cancelled,
    )


def explain_error(error: BaseException) -> str:
    """Dagster would store an exception's text as it is, and a driver's may quote a secret."""
    expected = isinstance(error, VaultError)
    return redact(str(error) if expected else "".join(traceback.format_exception(error)))
