"""Checkpoints, and the moves that take a table from one of its states to another."""

from collections.abc import Mapping
from typing import Any, NamedTuple

NO_TABLE = "none"
"""The digest of a name that is missing, or is a view."""
ANY_SNAPSHOT = "any snapshot"
"""Among the digests that a table may have: that of any of its snapshots."""


class Checkpoint(NamedTuple):
    """What a table held just before one job wrote to it.

    A table's *trail* is its checkpoints in the order of the writes, with no write left out.
    """

    name: str
    """Of its snapshot in the warehouse."""
    table: str
    position: int = 0
    """Rises along the trail. 0 for a spare one, which is deleted once nothing needs it."""
    job: str = ""
    run_id: int = 0
    at: float = 0
    execution: str = ""
    rows: int = 0
    bytes: int = 0
    before: str = ""
    """The table's digest in the snapshot."""
    after: str = ""
    """Its digest as the job left it. Empty while that is not known."""
    disturbed: bool = False
    """Someone else changed the table between this checkpoint and the next."""
    midway: bool = False
    """The job had already written some of its rows, before another job's turn."""
    setup: tuple[str, ...] = ()
    """Setup files that changed the table between this checkpoint and the next."""
    files: tuple[str, ...] = ()
    """The files that an `append` load took."""


class TableState(NamedTuple):
    """One state of a table, as the steps that reach it. They may be taken any number of times."""

    snapshot: str | None = None
    """None starts from the table as it is."""
    empty: bool = False
    then: tuple[str, ...] = ()
    """SQL, such as a by-date job's DELETE for each date that is to be hidden."""

    def and_then(self, other: "TableState") -> "TableState":
        if other.snapshot or other.empty:
            return other
        return self._replace(then=(*self.then, *other.then))


class Keep(NamedTuple):
    """An order to take a snapshot, unless it has been taken."""

    name: str
    max_rows: int | None = None
    expected: tuple[str, ...] = ()
    """If there are any, another digest than these means that someone else changed the table."""
    is_home: bool = False
    """The table is put back from it, once readers have been shown its past."""


class Away(NamedTuple):
    """Marks a table whose rows may not be the ones that it rightly holds.

    The ledger has this before the table is touched, so any later run can bring the table home.
    """

    home: TableState = TableState()
    saves: tuple[Keep, ...] = ()
    """To be taken before it is first changed."""
    shows: TableState | None = None
    """The past state that a reader was given, if the table is known to be in it."""
    urgent: bool = False
    """It is going back for good, and does so before any other work starts."""
    mover: str = ""
    """The run that is changing it just now."""
    errand: int = 0
    """The number of the last errand that was begun for it and not seen to end."""
    fault: str = ""
    """Why it could not be brought home. Only a person's run tries again."""
    found_as: tuple[str, ...] = ()
    """If there are any, another digest means that someone changed it while it was away."""


class Move(NamedTuple):
    """What is done to one table before a job, or on an errand, in the order of the fields."""

    table: str
    saves: tuple[Keep, ...] = ()
    to: TableState | None = None
    checkpoint: Keep | None = None
    measure: bool = False
    """Its digest is wanted."""
    continues: bool = False
    """The job has written to it before, under a checkpoint that still holds."""
    only_added_to: bool = False
    found_as: tuple[str, ...] = ()
    """As in `Away`."""
    may_be_view: bool = False
    """No job changes its rows, so a view's definition is all that there is to keep."""


class Errand(NamedTuple):
    """Moves that bring tables home, with no job to follow."""

    number: int
    moves: tuple[Move, ...]
    lost: frozenset[int]
    """Earlier errands whose run died, and which must commit no more."""


class Taken(NamedTuple):
    rows: int
    bytes: int
    digest: str


class Arrival(NamedTuple):
    """How some moves went."""

    kept: Mapping[str, Taken | None] = {}
    """By the snapshot's name. None if the table was too large."""
    digests: Mapping[str, str] = {}
    """By table, for those that were measured."""
    fault: str = ""
    untouched: bool = False
    """With a fault: it came before any table was changed."""
    missing: frozenset[str] = frozenset()
    """Of those that were measured, the names that stand for nothing."""
    out_of_reach: frozenset[str] = frozenset()
    """Tables whose rows can be neither kept nor put back, whatever their size."""


def checkpoint_from(row: Any) -> Checkpoint:
    """These three read back what the ledger stored as JSON lists."""
    return Checkpoint._make((*row[:-2], tuple(row[-2]), tuple(row[-1])))


def state_from(row: Any) -> TableState:
    return TableState(row[0], row[1], tuple(row[2]))


def away_from(row: Any) -> Away:
    if isinstance(row, Away):  # It has not been through the ledger yet.
        return row
    state, saves, shows, *rest = row
    keeps = tuple(Keep(name, most, tuple(digests), home) for name, most, digests, home in saves)
    away = Away(state_from(state), keeps, shows and state_from(shows), *rest)
    return away._replace(found_as=tuple(away.found_as))
