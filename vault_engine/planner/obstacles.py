"""Why finished work cannot run again, as values. `planner.wording` turns them into sentences."""

from enum import Enum, auto
from typing import NamedTuple

from vault_engine.catalog.model import Job
from vault_engine.planner.state import BatchRun


class Needed(NamedTuple):
    """The work that would have to run again."""

    job: Job
    run: BatchRun
    purpose: str = ""
    """What a replay needs it for, as its cell's note would say. Empty if it was asked for."""


class RerunForbidden(NamedTuple):
    work: Needed
    stage: str


class Inactive(NamedTuple):
    work: Needed
    why: str


class FileGone(NamedTuple):
    work: Needed
    path: str
    one_of_several: bool


class NotRepeatable(NamedTuple):
    work: Needed
    earlier: BatchRun | None = None
    """The same job's earlier date, if that is what brings this one in."""


class NeverWritten(NamedTuple):
    """A reader needs a table as it stood on a date when nothing had written it."""

    work: Needed
    table: str
    holder: BatchRun


class FileMovedOn(NamedTuple):
    """Later dates have written the files that it reads, and no rerun would take that back."""

    work: Needed
    path: str
    holder: BatchRun


class Lack(Enum):
    """Why a table has no checkpoint."""

    TOO_OLD = auto()
    TOO_LARGE = auto()
    OUT_OF_REACH = auto()
    NO_HISTORY = auto()
    NOT_CARRIED = auto()
    EARLIER_RELEASE = auto()
    EVENT = auto()
    NOT_KEPT = auto()


class NoCheckpoint(NamedTuple):
    work: Needed
    table: str
    lack: Lack
    limit: int | None
    """The `history` or `history_max_rows` that stands in the way."""
    taken_out: bool
    """The work is to be undone, rather than run again."""
    may_rebuild: bool
    may_be_inexact: bool


class ChangedOutside(NamedTuple):
    work: Needed
    table: str


class InputConsumed(NamedTuple):
    work: Needed


class UsedByFailedJob(NamedTuple):
    work: Needed


class SourceStale(NamedTuple):
    work: Needed
    table: str
    writer: Needed


Obstacle = (
    RerunForbidden
    | Inactive
    | FileGone
    | FileMovedOn
    | NotRepeatable
    | NeverWritten
    | NoCheckpoint
    | ChangedOutside
    | InputConsumed
    | UsedByFailedJob
    | SourceStale
)
