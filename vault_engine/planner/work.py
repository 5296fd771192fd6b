"""What the planner hands to a worker, and what it gets back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from vault_engine.catalog.model import Job
from vault_engine.planner.history.model import Move
from vault_engine.planner.state import BatchRun, Files, Inputs, Redo, Status

FILE_INPUT = "file:"


class DateCheck(NamedTuple):
    """How to see that a by-date job keeps to the rows of its date."""

    table: str
    delete: int
    """The number of the statement that deletes them."""
    query: str
    """Counts them."""
    finds_none: bool
    """The DELETE must find no row."""
    column: str = ""
    """Set if the DELETE takes all the rows that have the business date in it, and no others."""


@dataclass(slots=True)
class Work:
    """All that a worker needs to run one job for one date."""

    job: Job
    batch_run: BatchRun
    attempt: int
    execution: str
    resumes: bool
    """Earlier attempts may have committed statements under this `execution`."""
    since: int
    """Only those of attempts from this one on count."""
    inputs: Inputs
    files: Files
    pattern: str
    redo: Redo
    reason: str
    """Why a replay needs it."""
    values: dict[str, object] = field(default_factory=dict)
    marks: Inputs = field(default_factory=dict)
    """By table: a value that changes when its rows are replaced in a way that `inputs` misses."""
    asked_again: bool = False
    """A person asked this very run to do the job again, with --rerun or --stale."""
    moves: tuple[Move, ...] = ()
    """What must be done to its tables before it begins."""
    measured: tuple[str, ...] = ()
    """The tables whose digests are wanted once it has ended."""
    leftovers: tuple[str, ...] = ()
    """SQL that drops the work tables of earlier attempts, before a start from the top."""
    date_checks: tuple[DateCheck, ...] = ()
    carried: frozenset[str] = frozenset()
    """The carried tables that it writes."""
    starts_afresh: bool = False
    """It clears all that it wrote before, so the worker may start it from the top."""
    can_go_back: bool = False
    """The planner can start it from the top, by way of its checkpoints."""
    trusts_log: bool = False
    """Its log rows name versions that a lost ledger gave, and its sources have not changed."""
    repeats: bool = False
    """Without a calendar: it does its last work over, on the same deliveries."""
    undone: bool = False
    """An operator has vouched that it may run from the top."""
    is_brief: bool = False
    """It took under a second the last time."""


@dataclass(frozen=True, slots=True)
class Result:
    status: Status
    """SUCCESS, FAILED or IN_DOUBT."""
    note: str = ""
    rows: tuple[int | None, int | None, int | None] = (None, None, None)
    """Inserted, updated and deleted, over all attempts."""
    interrupted: bool = False
    """It was cancelled or its worker was lost: nothing is known to be wrong with it."""
    lost: bool = False
    """Its worker or agent died."""
    may_retry: bool = True
    rejected: bool = False
    """Its work has committed, and failed a blocking check."""
    start_over: bool = False
    """With IN_DOUBT: all is well if the planner can start it from the top. `note` says why."""
    wrote: bool = True
    """False if it is certain that this execution has changed no table."""
    digests: Mapping[str, str] = field(default_factory=dict)
    strays: tuple[str, ...] = ()
    """By-date tables in which it has not kept to its date."""
