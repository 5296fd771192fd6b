"""What is known about a job's SQL. Importing this module does not import sqlglot."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple

from vault_engine.common.errors import Problem
from vault_engine.sql.dialects import Dialect


@dataclass(frozen=True)
class SqlContext:
    """What names mean when a job starts."""

    dialect: Dialect
    database: str | None
    schema: str
    params: Mapping[str, object] = field(default_factory=dict)
    functions: Mapping[str, frozenset[str] | None] = field(default_factory=dict)
    """The `functions` of the setup scripts."""


@dataclass(frozen=True)
class SqlPart:
    """Text that holds any number of statements: a whole file, or one row of a job table."""

    text: str
    file: str
    line: int = 1
    counts_lines: bool = True
    """False for a row: all its statements are reported at `line`."""
    tag: str | None = None
    mode: str | None = None
    enabled: bool = True


class Kind(StrEnum):
    QUERY = "query"
    DML = "dml"
    DDL = "ddl"
    SETTING = "setting"
    """SET, USE, PRAGMA, ATTACH and the like."""
    BEGIN = "begin"
    COMMIT = "commit"
    ROLLBACK = "rollback"
    PROCEDURAL = "procedural"
    """CALL, DO, a scripting block, or anything that could not be parsed."""


class DateFilter(StrEnum):
    """How a job narrows a source to the business date."""

    EXACT = "exact"
    """It reads that date's rows alone."""
    WINDOW = "window"
    """It reads earlier dates too, but no later one."""
    NONE = "none"


class Clearing(StrEnum):
    ALL = "all"
    DATE = "date"


class Action(StrEnum):
    CREATE = "create"
    ENSURE = "ensure"
    """CREATE TABLE IF NOT EXISTS."""
    REPLACE = "replace"
    CLEAR = "clear"
    APPEND = "append"
    MERGE = "merge"
    """It adds only the rows that are missing, and may change the others."""
    UPDATE = "update"
    DELETE = "delete"
    ALTER = "alter"
    DROP = "drop"
    RENAME = "rename"
    SWAP = "swap"


class Detail(StrEnum):
    """What else about an effect decides whether a second run finds the same input."""

    NONE = ""
    VIEW = "view"
    STREAM = "stream"
    """What it creates is a view, or a stream."""
    FORGETS_LOADS = "forgets_loads"
    """The table no longer knows which files were loaded into it."""
    NEW_FILES = "new_files"
    """It skips the files that the table knows."""
    PURGES = "purges"
    """It removes the files that it loads."""
    PURGES_NEW_FILES = "purges_new_files"


PASSING = "~"
"""Starts the name of anything but a lasting table: a temporary table, a variable or a file."""

Condition = tuple[str, tuple[str, ...]]
"""A column with the constants that it may hold, or any other predicate with no constants."""


DateColumns = tuple[tuple[str, DateFilter], ...]
"""The filter on each column that has one. A date held in several columns is `day,month,year`."""


class Input(NamedTuple):
    table: str
    filter: DateFilter = DateFilter.NONE
    earlier: bool = False
    """Only rows from before the business date are read."""
    columns: DateColumns = ()


class Effect(NamedTuple):
    """One thing that a statement does to one table."""

    action: Action
    table: str
    inputs: tuple[Input, ...] = ()
    certain: bool = True
    """False in a branch of a block, which may not run."""
    filled: bool = True
    """False if the table that it creates is empty."""
    on_date: bool = False
    """It changes or deletes the business date's rows alone."""
    whole_date: bool = False
    """It deletes all of them."""
    keyed: bool = False
    """It deletes the rows whose keys are in its inputs."""
    conditions: tuple[Condition, ...] = ()
    """What else a deleted row must meet, or what every added row is known to meet."""
    contexts: tuple[str, ...] = ()
    """The context columns that narrow it."""
    computes: bool = False
    """Fed its own output, it would give something else: it has arithmetic or UNION ALL."""
    accumulates: str = ""
    """Why a second run changes the rows again, as a phrase."""
    sets: tuple[str, ...] = ()
    uses: tuple[str, ...] = ()
    """The columns that an update assigns, and the table's own that it takes values from."""
    other: str = ""
    """The new name, or the table that it swaps with."""
    dated_by: tuple[str, ...] = ()
    """With `on_date`: the columns that it compares with the business date."""
    stamps: tuple[str, ...] = ()
    """The columns to which an INSERT gives the business date in every row: a name, or `#1`."""
    detail: Detail = Detail.NONE


@dataclass(frozen=True, slots=True)
class Statement:
    number: int
    file: str
    line: int
    text: str
    """As the user wrote it, with placeholders and without the closing semicolon."""
    fingerprint: str
    """Ignores comments and spacing; covers the values of the params that it uses."""
    kind: Kind
    verb: str
    """INSERT, UPDATE, DELETE, MERGE, TRUNCATE, COPY, CREATE, SELECT, CALL and so on."""
    tag: str | None = None
    mode: str | None = None
    enabled: bool = True
    reads: frozenset[str] = frozenset()
    """Lasting tables and views that it takes data from."""
    writes: frozenset[str] = frozenset()
    """Lasting tables and views that it creates, changes or drops."""
    builds_session: bool = False
    """It changes state that ends with the connection: a setting or a temporary table."""
    harmless_twice: bool = False
    """Running it again at once, after it committed, changes nothing and does not fail."""
    unresolved: str | None = None
    """Why its reads and writes cannot be known, as a phrase."""
    placeholders: frozenset[str] = frozenset()
    effects: tuple[Effect, ...] = ()
    refers_to: tuple[int, ...] = ()
    """The statements whose results it reads: -1 is the one before it, and 1 the first."""
    stream: str = ""
    """A stream that it reads. Only the whole project, or the warehouse, can tell."""
    files_removed_by: str = ""
    """Another job that removes the staged files that it reads."""


class DateRows(NamedTuple):
    """How a job picks out the business date's rows of a table."""

    columns: tuple[str, ...] = ()
    """Empty if the job is only declared to be by-date."""
    statement: int | None = None
    """The number of its DELETE. A load has none."""


@dataclass(frozen=True, slots=True)
class Traits:
    """What running a job a second time, or for another date, does to its targets."""

    repeatable: bool = True
    why_not_repeatable: str = ""
    """A phrase such as `statement 2 adds rows to fact.sales, which the job never clears`."""
    by_date: bool = False
    by_context: bool = False
    """All that it changes is narrowed by every context column of its batch."""
    only_appends: bool = False
    """It adds rows that do not depend on what its targets hold, and changes no others."""
    chained: bool = False
    """It replaces one date's rows with rows derived from its own target's earlier dates."""
    clears: Mapping[str, Clearing] = field(default_factory=dict)
    """Targets that it empties, wholly or for the business date, in its context."""
    writes: frozenset[str] = frozenset()
    """The tables that it changes and leaves in place, whether or not they are its targets."""
    replaces: frozenset[str] = frozenset()
    """Those that it fills anew without reading what they held."""
    dates: Mapping[str, DateRows] = field(default_factory=dict)
    """Those of which it replaces the business date's rows, and reads no others."""
    consumes: str = ""
    """Why a second run would not find the same input, even in restored tables, as a phrase."""
    narrowed_by: frozenset[str] | None = frozenset()
    """The context columns that narrow all that its SQL changes. None if that changes no row."""

    def for_contexts(self, columns: Collection[str]) -> "Traits":
        """With `by_context` set, for a batch that has those columns."""
        narrowed = self.narrowed_by is None or self.narrowed_by.issuperset(columns)
        return replace(self, by_context=True) if columns and narrowed else self


@dataclass(frozen=True, slots=True)
class Script:
    statements: tuple[Statement, ...]
    sources: Mapping[str, DateFilter]
    """Tables and views read, less the script's own targets and scratch tables."""
    targets: tuple[str, ...]
    scratch: frozenset[str] = frozenset()
    """Lasting tables that it creates and drops again. Two jobs that share one never overlap."""
    views: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """Each view that it defines, with what the view reads."""
    problems: tuple[Problem, ...] = ()
    functions: Mapping[str, frozenset[str] | None] = field(default_factory=dict)
    """Each macro or SQL function that it defines, with what that reads; None if it may do more."""
    date_columns: Mapping[str, DateColumns] = field(default_factory=dict)
    """For each source that it filters by date."""
    traits: Traits = field(default_factory=Traits)
    """With no statement switched, and whatever its job's settings and batch."""
